package policy

import "net/netip"

// canonicalAddr returns the IPv4 address behind an IPv4-mapped or NAT64 address, and drops any zone, so that one rule
// covers every form of an address.
func canonicalAddr(a netip.Addr) netip.Addr {
	if b := a.As16(); a.Is6() && [12]byte(b[:12]) == [12]byte{0, 0x64, 0xff, 0x9b} {
		return netip.AddrFrom4([4]byte(b[12:]))
	}
	return a.Unmap().WithZone("")
}

// isPublic reports whether a canonical address is on the public internet. The documentation ranges count as public.
func isPublic(addr netip.Addr) bool {
	if !addr.IsGlobalUnicast() || addr.IsPrivate() {
		return false
	}
	if addr.Is4() {
		switch b := addr.As4(); {
		case b[0] == 0, b[0] >= 240, // "this network" and reserved
			b[0] == 100 && b[1]&0xc0 == 64,        // carrier NAT, and many VPNs
			b[0] == 192 && b[1] == 0 && b[2] == 0, // protocol assignments
			b[0] == 198 && b[1]&0xfe == 18,        // benchmarking
			b == [4]byte{168, 63, 129, 16}:        // Azure's host agent
			return false
		}
		return true
	}
	switch b := addr.As16(); {
	case b[0] == 0x20 && b[1] == 0x02: // 6to4
		return isPublic(netip.AddrFrom4([4]byte(b[2:6])))
	case [4]byte(b[:4]) == [4]byte{0x20, 0x01, 0, 0}: // Teredo
		return false
	default:
		return b[0]&0xe0 == 0x20 // only 2000::/3 is allocated
	}
}
