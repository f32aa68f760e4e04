# The base, with workers that follow the depth of their queues. It needs KEDA 2.13 or later.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# KEDA reaches Redis from a namespace of its own, so the addresses in keda.yaml name this one.
namespace: hotel
resources:
  - ../base
  - keda.yaml
