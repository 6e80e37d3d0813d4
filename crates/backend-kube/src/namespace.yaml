# For an administrator to apply. Then let each caller in:
#   kubectl -n NAMESPACE create rolebinding NAME --role paddock --user NAME
# Those who share a namespace can reach each other's sandboxes.
apiVersion: v1
kind: Namespace
metadata:
  name: "NAMESPACE"
  labels:
    # The seal needs NET_ADMIN, which no other level admits. The policy below takes back the rest.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: paddock, namespace: "NAMESPACE"}
rules:
RULES
---
# Without this, whoever may make a pod here could become root on a node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: paddock-pods}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
    - name: containers
      expression: object.spec.containers + object.spec.?initContainers.orValue([])
  validations:
    - message: a pod here shares no namespace with its node, and chooses no runtime
      expression: >-
        !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false)
        && !object.spec.?hostIPC.orValue(false) && !has(object.spec.runtimeClassName)
    - message: a pod here is placed by the scheduler, and displaces no system's pod
      expression: >-
        !has(object.spec.nodeName) && !object.spec.?priorityClassName.orValue('').startsWith('system-')
    - message: a pod here has no service account token, and reads no Secret
      expression: >-
        !object.spec.?automountServiceAccountToken.orValue(true)
        && variables.containers.all(c, !has(c.envFrom)
        && c.?env.orValue([]).all(e, !has(e.valueFrom) || has(e.valueFrom.fieldRef)))
    - message: a pod here has only claims and empty folders as volumes
      expression: object.spec.?volumes.orValue([]).all(v, has(v.emptyDir) || has(v.persistentVolumeClaim))
    - message: a pod here keeps the runtime's seccomp, AppArmor and SELinux profiles
      expression: >-
        object.spec.?securityContext.?seccompProfile.?type.orValue('') == 'RuntimeDefault'
        && !has(object.spec.securityContext.appArmorProfile) && !has(object.spec.securityContext.seLinuxOptions)
        && variables.containers.all(c, has(c.securityContext) && !has(c.securityContext.seccompProfile)
        && !has(c.securityContext.appArmorProfile) && !has(c.securityContext.seLinuxOptions))
    - message: a pod here sets no sysctl but the lowest unprivileged port
      expression: >-
        object.spec.?securityContext.?sysctls.orValue([]).all(s, s.name == 'net.ipv4.ip_unprivileged_port_start')
    - message: a container here is not privileged, and has no port, hook or probe
      expression: >-
        variables.containers.all(c, !c.?securityContext.?privileged.orValue(false)
        && c.?securityContext.?procMount.orValue('Default') == 'Default'
        && !has(c.ports) && !has(c.lifecycle)
        && !has(c.livenessProbe) && !has(c.readinessProbe) && !has(c.startupProbe))
    - message: a container here has only the capabilities of the seal and of the steward
      expression: >-
        variables.containers.all(c, 'ALL' in c.?securityContext.?capabilities.?drop.orValue([])
        && c.securityContext.capabilities.?add.orValue([]).all(a,
        a in ['NET_ADMIN', 'CHOWN', 'DAC_OVERRIDE', 'FOWNER', 'FSETID']))
---
# A volume that is there already may hold a folder of a node, or somebody's data.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: paddock-claims}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [persistentvolumeclaims]}
  validations:
    - message: a claim here gets a new volume
      expression: >-
        oldObject != null && object.spec.?volumeName == oldObject.spec.?volumeName
        || !has(object.spec.volumeName) && !has(object.spec.selector) && !has(object.spec.dataSourceRef)
        && object.spec.?storageClassName.orValue('default') != '' && object.spec.volumeMode == 'Filesystem'
        || authorizer.group('').resource('persistentvolumes').check('update').allowed()
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: paddock-pods-NAMESPACE}
spec:
  policyName: paddock-pods
  validationActions: [Deny]
  matchResources: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: "NAMESPACE"}}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: paddock-claims-NAMESPACE}
spec:
  policyName: paddock-claims
  validationActions: [Deny]
  matchResources: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: "NAMESPACE"}}}
