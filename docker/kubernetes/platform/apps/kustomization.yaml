# What a team applies.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: shop

resources:
  - web.yaml
  - checkout.yaml

components:
  - ../../behind-haproxy

images:
  - name: drainward
    newName: registry.example.com/drainward
    newTag: 0.1.0
