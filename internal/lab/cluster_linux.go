package lab

import (
	"errors"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
)

// reach lays a cable from the internet to a cluster's node, and has the internet pass on the machine's packets.
func (in *internet) reach(node *daemon) error {
	return in.do(func() error {
		cable := netlink.NewVeth(netlink.NewLinkAttrs())
		cable.Name, cable.PeerName, cable.PeerNamespace = "node0", "eth0", netlink.NsPid(node.cmd.Process.Pid)
		return errors.Join(
			netlink.LinkAdd(cable),
			addAddress(cable, netip.MustParsePrefix(nodeRouter+"/30")),
			netlink.LinkSetUp(cable),
			netlink.RouteAdd(&netlink.Route{Dst: ipNet(netip.MustParsePrefix(podRange)), Gw: net.ParseIP(nodeAddress)}),
			os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0), // of this thread's namespace
		)
	})
}
