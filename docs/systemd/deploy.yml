# Restarts the apps one at a time behind two load balancers, whose agents are each other's `peers`.
# The inventory has the groups `apps` and `balancers`, and an app's name there is its server's name in HAProxy.
#
#   ansible-playbook -i inventory deploy.yml
- name: Deploy with no request lost
  hosts: apps
  serial: 1
  become: true
  gather_facts: false
  vars:
    # With no backend before it, the name means that machine in every backend.
    server: "{{ inventory_hostname }}"
    unit: app.service
  tasks:
    # Without --wait, since a drain ends only once it has begun on every balancer.
    - name: Take the server out
      ansible.builtin.command:
        argv: [drainward, drain, "{{ server }}", --json]
      delegate_to: "{{ item }}"
      loop: "{{ groups.balancers }}"
      register: drain
      changed_when: (drain.stdout | from_json).changed
      # A drain is refused while the floor cannot spare the server.
      until: drain.rc == 0
      retries: 60
      delay: 5

    - name: Wait until no balancer has a request on it
      ansible.builtin.command:
        argv: [drainward, wait, --drained, "{{ server }}", --timeout, 1h]
      delegate_to: "{{ groups.balancers[0] }}"
      changed_when: false

    # Your own steps go here.
    - name: Restart the app
      ansible.builtin.systemd:
        name: "{{ unit }}"
        state: restarted

    - name: Put the server back
      ansible.builtin.command:
        argv: [drainward, undrain, "{{ server }}", --json]
      delegate_to: "{{ item }}"
      loop: "{{ groups.balancers }}"
      register: undrain
      changed_when: (undrain.stdout | from_json).changed

    # If this fails, the play stops with the other servers untouched.
    - name: Wait until it serves on every balancer
      ansible.builtin.command:
        argv: [drainward, wait, --up, "{{ server }}", --timeout, 5m]
      delegate_to: "{{ groups.balancers[0] }}"
      changed_when: false
