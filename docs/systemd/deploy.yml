# Restarts the apps behind a fleet of load balancers, whose agents are each other's `peers`. It needs the drainward
# command on the control machine, and no access to the balancers but a token. An app's name in the inventory's group
# `apps` is its server's name in HAProxy.
#
#   DRAINWARD_TOKEN=… ansible-playbook -i inventory -e agent=https://lb1:9180 deploy.yml
- name: Deploy with no request lost
  hosts: apps
  serial: 2
  # Each host goes through all tasks by itself. So a host that has to wait for its turn does not delay the others.
  strategy: host_pinned
  gather_facts: false
  vars:
    # With no backend before it, the name means that machine in every backend.
    server: "{{ inventory_hostname }}"
    unit: app.service
  tasks:
    - name: Take the server out of every balancer, when its turn has come
      ansible.builtin.command:
        argv: [drainward, drain, "{{ server }}", --wait, --timeout, 1h, --agent, "{{ agent }}"]
      delegate_to: localhost
      become: false

    # Your own steps go here.
    - name: Restart the app
      ansible.builtin.systemd:
        name: "{{ unit }}"
        state: restarted
      become: true

    # A host that fails stays drained, and the floor then stops too many others from being taken out.
    - name: Put the server back, and wait until it serves on every balancer
      ansible.builtin.command:
        argv: [drainward, undrain, "{{ server }}", --wait, --timeout, 5m, --agent, "{{ agent }}"]
      delegate_to: localhost
      become: false
