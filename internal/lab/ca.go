package lab

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"time"
)

// Bundle is the system's list of CAs. In the lab it includes the one that signs every host's certificate.
const Bundle = "/etc/ssl/certs/ca-certificates.crt"

// CAName is the common name of the lab's CA.
const CAName = "Lab Root CA"

type authority struct {
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

func newAuthority() (*authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	ca := &authority{key: key, cert: &x509.Certificate{
		Subject: pkix.Name{CommonName: CAName}, IsCA: true, KeyUsage: x509.KeyUsageCertSign,
	}}
	der, err := ca.sign(ca.cert, &key.PublicKey)
	if err != nil {
		return nil, err
	}
	ca.cert, err = x509.ParseCertificate(der)
	return ca, err
}

func (ca *authority) sign(template *x509.Certificate, key *ecdsa.PublicKey) ([]byte, error) {
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	template.BasicConstraintsValid = true
	return x509.CreateCertificate(rand.Reader, template, ca.cert, key, ca.key)
}

func (ca *authority) pem() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.cert.Raw})
}

// CAPEM returns the certificate of the lab's CA, for programs that do not read [Bundle].
func (l *Lab) CAPEM() string { return string(world.ca.pem()) }

// TLSConfig returns a server's settings, with a certificate from the lab's CA for the host's names and address.
func (h *Host) TLSConfig() *tls.Config {
	h.lab.t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	h.lab.check(err)
	template := &x509.Certificate{
		Subject:     pkix.Name{Organization: []string{"Lab"}},
		DNSNames:    h.names,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	template.IPAddresses = append(template.IPAddresses, h.Addr.AsSlice())
	der, err := world.ca.sign(template, &key.PublicKey)
	h.lab.check(err)
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}}
}
