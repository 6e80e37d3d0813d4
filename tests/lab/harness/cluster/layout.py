"""Where the cluster's parts are.

The control plane runs on the lab's host, which joins the nodes by a bridge and masquerades what
they send to the world. The nodes' addresses count as public, which is the harder case for a seal.
"""

from .. import lab

#: Certificates, kubeconfigs, etcd's files and the nodes' disks. It goes with the cluster.
DIR = lab.DIR / "cluster"
CA = DIR / "ca.pem"
ADMIN_CONFIG = DIR / "admin.conf"
USER_CONFIG = DIR / "user.conf"
AUDIT_LOG = DIR / "audit.log"
ETCD = DIR / "etcd"
#: Holds kubectl.
BIN = DIR / "bin"

#: Has no right but those of the Role that `manage doctor --manifest` prints.
USER = "tester"
NAMESPACE = "paddock"

CONTROL_IP = "100.128.1.1"
CONTROL_IP6 = "fd00:1::1"
API_PORT = 6443
SERVICES = "10.96.0.0/16"
API_SERVICE_IP = "10.96.0.1"
DNS_IP = "10.96.0.10"
LAN = "100.128.1.0/24"
PODS = "10.244.0.0/16"
