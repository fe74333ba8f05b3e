# Makes this guest a node. eth0 leads to the API server and nowhere else, and eth1 to the other guest.
set -e
. /given/settings
hostname "$NAME"
echo "== $NAME boots, with the clock $(cat /sys/devices/system/clocksource/*/current_clocksource)"
mount -o ro /dev/vdc /opt/torch
modprobe -a br_netfilter veth nf_conntrack
ip address add 10.0.2.15/24 dev eth0
ip address add "$ADDRESS/24" dev eth1
ip link set eth0 up
ip link set eth1 up
ip route add default via 10.0.2.2
ip route add "$PEER_PODS" via "$PEER_ADDRESS"
echo 1 > /proc/sys/net/ipv4/ip_forward
iptables -t nat -A POSTROUTING -o eth0 -j MASQUERADE

export GOGC=400 GODEBUG=asyncpreemptoff=1 # memory is plentiful here, and CPU is not
containerd --config /given/containerd.toml &
socat TCP-LISTEN:8131,bind=10.0.2.15,fork,reuseaddr EXEC:"sh /given/connect.sh" &
coredns -conf /given/Corefile &
kube-proxy --kubeconfig /given/kubeconfig --cluster-cidr 10.88.0.0/16 --conntrack-max-per-core 0 \
  --iptables-sync-period 10m &
until [ -S /run/containerd/containerd.sock ]; do sleep 1; done
mkdir -p /etc/kubernetes/manifests
kubelet --kubeconfig /given/kubeconfig --config /given/kubelet.yaml \
  --node-ip "$ADDRESS" --cluster-dns "$ADDRESS" &
exec busybox init
