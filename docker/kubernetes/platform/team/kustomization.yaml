# What the platform's owner applies once for each team.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: shop

resources:
  - team.yaml
