package ca

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	leafLifetime = 90 * day
	leafReuse    = 30 * day
	// maxLeaves limits the cache, because the sandbox chooses the names.
	maxLeaves = 1024
	// These are the limits of DNS and of X.509.
	maxName       = 253
	maxCommonName = 64
)

type cachedLeaf struct {
	cert    *tls.Certificate
	created time.Time
}

// A signer holds the parsed authority. It is created when the first certificate is needed.
type signer struct {
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
	// leafKey is the key of every server certificate. It is never written to disk.
	leafKey *ecdsa.PrivateKey
}

// Certificate returns a server certificate for a host name in ASCII, or for an IP address.
func (a *Authority) Certificate(name string) (*tls.Certificate, error) {
	// Round drops the monotonic clock reading, which does not advance while a laptop sleeps.
	return a.certificate(name, time.Now().Round(0))
}

func (a *Authority) certificate(name string, now time.Time) (*tls.Certificate, error) {
	name = strings.ToLower(strings.TrimSuffix(name, "."))
	a.mu.Lock()
	defer a.mu.Unlock()
	if l, ok := a.leaves[name]; ok && now.Sub(l.created) < leafReuse {
		return l.cert, nil
	}
	if a.signer == nil {
		s, err := newSigner(a.cert, a.key)
		if err != nil {
			return nil, msg.WithHint(fmt.Errorf("the sandbox's certificate authority is damaged: %w", err),
				"remove "+filepath.Join(a.dir, authorityFile)+" and start again")
		}
		a.signer, a.leaves = s, map[string]cachedLeaf{}
	}
	cert, err := a.signer.sign(name, now)
	if err != nil {
		return nil, err
	}
	if len(a.leaves) >= maxLeaves {
		clear(a.leaves)
	}
	a.leaves[name] = cachedLeaf{cert, now}
	return cert, nil
}

func newSigner(certDER, keyDER []byte) (*signer, error) {
	cert, err := x509.ParseCertificate(certDER)
	if err != nil {
		return nil, err
	}
	parsed, err := x509.ParsePKCS8PrivateKey(keyDER)
	if err != nil {
		return nil, err
	}
	key, ok := parsed.(*ecdsa.PrivateKey)
	if !ok {
		return nil, errors.New("its key is not an ECDSA key")
	}
	leafKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	return &signer{cert, key, leafKey}, err
}

func (s *signer) sign(name string, now time.Time) (*tls.Certificate, error) {
	template := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"paddock"}},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.Add(leafLifetime),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
	if addr, err := netip.ParseAddr(name); err == nil {
		template.IPAddresses = []net.IP{addr.AsSlice()}
	} else if isHostName(name) {
		template.DNSNames = []string{name}
	} else {
		return nil, fmt.Errorf("no certificate for %.80q: not a host name or an address", name)
	}
	if len(name) <= maxCommonName {
		template.Subject.CommonName = name
	}
	der, err := x509.CreateCertificate(rand.Reader, template, s.cert, s.leafKey.Public(), s.key)
	if err != nil {
		return nil, err
	}
	parsed, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: s.leafKey, Leaf: parsed}, nil
}

func isHostName(name string) bool {
	for label := range strings.SplitSeq(name, ".") {
		if label == "" || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
			return false
		}
	}
	return len(name) <= maxName
}
