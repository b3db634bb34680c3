# Runs a cluster of one node in a daemon's namespaces. See cluster.go, which sets the variables.
PATH=$programs:$PATH
touch waiting
until ip link show eth0 >/dev/null 2>&1; do sleep 0.02; done
ip address add "$node/30" dev eth0
ip link set eth0 up
ip route add default via "$router"
hostname node
mount -t tmpfs tmpfs /var/log

# The kubelet would write these for the whole machine, so it finds plain files with the values that it wants.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
	kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	file=$(mktemp -p /run)
	echo "${setting#*=}" >"$file"
	[ ! -e "/proc/sys/${setting%=*}" ] || mount --bind "$file" "/proc/sys/${setting%=*}"
done

etcd --data-dir etcd --unsafe-no-fsync --log-level error &

openssl ecparam -name prime256v1 -genkey -noout -out key
openssl req -x509 -key key -subj /CN=cluster -addext "subjectAltName=IP:$node" -days 2 -out certificate
printf '%s\n' "$admin,admin,1,system:masters" "$user,user,2" >tokens
kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$node" --service-cluster-ip-range 10.96.0.0/24 \
	--tls-cert-file certificate --tls-private-key-file key --token-auth-file tokens --authorization-mode RBAC \
	--service-account-issuer lab --service-account-key-file key --service-account-signing-key-file key \
	--kubelet-preferred-address-types InternalIP --enable-priority-and-fairness=false &

mkdir cni
cat >cni/lab.conflist <<END
{"cniVersion": "0.4.0", "name": "lab", "plugins": [
	{"type": "ptp", "ipam": {"type": "host-local", "subnet": "$pods", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
cat >containerd.toml <<END
version = 2
root = "$PWD/containerd"
[plugins."io.containerd.internal.v1.opt"]
path = "$PWD/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "lab/pause:latest"
restrict_oom_score_adj = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$PWD/cni" }
END
containerd --config containerd.toml --log-level warn &

# The pause image is busybox with another command.
mkdir pause
tar -x -C pause -f "$busybox"
sed -i 's|"Cmd":[^]]*]|"Entrypoint":["/bin/sleep","86400"]|' pause/????????????????*.json
sed -i 's|lab/busybox|lab/pause|' pause/manifest.json
(cd pause && tar -c -f ../pause.tar ./* --transform 's|^\./||')
until ctr version >/dev/null 2>&1; do sleep 0.05; done
for image in pause.tar $images; do ctr -n k8s.io images import "$image"; done

cat >kubeconfig <<END
{"apiVersion": "v1", "kind": "Config", "current-context": "lab",
	"clusters": [{"name": "lab", "cluster": {"server": "https://$node:6443", "certificate-authority": "$PWD/certificate"}}],
	"users": [{"name": "lab", "user": {"token": "$admin"}}], "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}]}
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
resolvConf: ""
makeIPTablesUtilChains: false
volumePluginDir: $PWD/plugins
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
tlsCertFile: $PWD/certificate
tlsPrivateKeyFile: $PWD/key
END
until kubectl --kubeconfig kubeconfig get --raw /readyz >/dev/null 2>&1; do sleep 0.2; done
kubelet --kubeconfig kubeconfig --config kubelet.yaml --root-dir "$PWD/kubelet" --node-ip "$node" &
kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0 &
kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 --root-ca-file certificate \
	--controllers garbagecollector,nodelifecycle,root-ca-cert-publisher &
