# What a user of the kubernetes wall needs in a namespace. See reference/kubernetes.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: paddock
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, delete]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create]
  # Optional: some reasons why a pod does not start are only in its events.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
