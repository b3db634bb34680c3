package lab

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The internet is a thread in the second network namespace. A socket stays in the namespace where it was made.
type internet struct {
	thread
	free chan byte // the last bytes of the addresses that no host has
}

// An end is one side of the cable between the two namespaces.
type end struct {
	name   string
	mac    net.HardwareAddr
	v4, v6 netip.Addr
}

func newInternet() (*internet, error) {
	machine := end{"eth0", net.HardwareAddr{2, 0, 0, 0, 0, 2}, netip.MustParseAddr(MachineV4), netip.MustParseAddr(MachineV6)}
	router := end{"wan0", net.HardwareAddr{2, 0, 0, 0, 0, 1}, machine.v4.Prev(), machine.v6.Prev()}
	home, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return nil, err
	}
	defer home.Close()

	in := &internet{free: make(chan byte, lastHost)}
	for n := byte(firstHost); n <= lastHost; n++ {
		in.free <- n
	}
	in.thread, err = newThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("new network namespace: %w", err)
		}
		cable := netlink.NewVeth(netlink.NewLinkAttrs())
		cable.Name, cable.HardwareAddr = router.name, router.mac
		cable.PeerName, cable.PeerHardwareAddr, cable.PeerNamespace = machine.name, machine.mac, netlink.NsFd(home.Fd())
		if err := netlink.LinkAdd(cable); err != nil {
			return fmt.Errorf("make a veth pair: %w", err)
		}
		return router.plugIn(machine)
	})
	if err != nil {
		return nil, err
	}
	if err := machine.plugIn(router); err != nil {
		return nil, err
	}
	return in, errors.Join(
		netlink.RouteAdd(&netlink.Route{Dst: ipNet(netip.PrefixFrom(router.v4, 24).Masked()), Gw: router.v4.AsSlice()}),
		netlink.RouteAdd(&netlink.Route{Dst: ipNet(netip.PrefixFrom(router.v6, 32).Masked()), Gw: router.v6.AsSlice()}),
	)
}

// plugIn brings up this end. It is told its peer's hardware address, since discovery can take a second.
func (e end) plugIn(peer end) error {
	link, err := netlink.LinkByName(e.name)
	if err != nil {
		return err
	}
	err = errors.Join(netlink.LinkSetUp(loopback()), netlink.LinkSetUp(link))
	for own, other := range map[netip.Addr]netip.Addr{e.v4: peer.v4, e.v6: peer.v6} {
		err = errors.Join(err, addAddress(link, netip.PrefixFrom(own, own.BitLen()-2)), netlink.NeighSet(&netlink.Neigh{
			LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT, IP: other.AsSlice(), HardwareAddr: peer.mac,
		}))
	}
	if err != nil {
		return fmt.Errorf("set up %s: %w", e.name, err)
	}
	return nil
}

// claim makes the internet answer at addr.
func (in *internet) claim(addr netip.Addr) error {
	return in.do(func() error { return addAddress(loopback(), netip.PrefixFrom(addr, addr.BitLen())) })
}

func loopback() netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1, Name: "lo"}}
}

func addAddress(link netlink.Link, prefix netip.Prefix) error {
	return netlink.AddrReplace(link, &netlink.Addr{IPNet: ipNet(prefix), Flags: unix.IFA_F_NODAD})
}

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}
