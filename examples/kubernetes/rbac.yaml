# A namespace for agent-box's pods, and an account with all that a runner needs there.
# Keep nothing else in the namespace: whoever can make a Job can mount its secrets, and can exec into its pods.
apiVersion: v1
kind: Namespace
metadata:
  name: agent-box
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: agent-box-runner, namespace: agent-box}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: agent-box-runner, namespace: agent-box}
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, watch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get] # a WebSocket opens with a GET
  - apiGroups: [""]
    resources: [pods/log] # of services
    verbs: [get]
  - apiGroups: [""]
    resources: [events] # say why a pod does not start
    verbs: [list]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create, list]
  - apiGroups: [""]
    resources: [persistentvolumeclaims] # without a storage class, `list` is enough
    verbs: [create, get, list, watch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: agent-box-runner, namespace: agent-box}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: agent-box-runner}
subjects:
  - {kind: ServiceAccount, name: agent-box-runner, namespace: agent-box}
