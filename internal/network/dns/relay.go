package dns

import (
	"context"

	"golang.org/x/net/dns/dnsmessage"
)

// maxTXTString is the maximum length of one string in a TXT record.
const maxTXTString = 255

// isRelayedType reports whether queries of a type are answered with real records from the upstream resolver.
func isRelayedType(t dnsmessage.Type) bool {
	return t == dnsmessage.TypeSRV || t == dnsmessage.TypeTXT || t == dnsmessage.TypeMX
}

// relay looks up a fully qualified name with a new query, so that nothing from the client's packet leaves the host
// except the checked name and the type.
func (s *Server) relay(ctx context.Context, t dnsmessage.Type, rooted string) ([]dnsmessage.ResourceBody, error) {
	ctx, cancel := context.WithTimeout(ctx, relayTimeout)
	defer cancel()
	var records []dnsmessage.ResourceBody
	switch t {
	case dnsmessage.TypeSRV:
		_, found, err := s.Upstream.LookupSRV(ctx, "", "", rooted)
		for _, r := range found {
			if target, err := dnsmessage.NewName(r.Target); err == nil {
				records = append(records, &dnsmessage.SRVResource{Priority: r.Priority, Weight: r.Weight, Port: r.Port, Target: target})
			}
		}
		return records, err
	case dnsmessage.TypeMX:
		found, err := s.Upstream.LookupMX(ctx, rooted)
		for _, r := range found {
			if host, err := dnsmessage.NewName(r.Host); err == nil {
				records = append(records, &dnsmessage.MXResource{Pref: r.Pref, MX: host})
			}
		}
		return records, err
	default:
		found, err := s.Upstream.LookupTXT(ctx, rooted)
		for _, text := range found {
			var parts []string
			for ; len(text) > maxTXTString; text = text[maxTXTString:] {
				parts = append(parts, text[:maxTXTString])
			}
			records = append(records, &dnsmessage.TXTResource{TXT: append(parts, text)})
		}
		return records, err
	}
}
