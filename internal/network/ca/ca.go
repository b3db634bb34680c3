// Package ca is a sandbox's own certificate authority. The gateway ends TLS for inspected hosts under it,
// and [Authority.Trust] makes the programs inside accept that. Its key never goes inside.
package ca

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// DirName is the authority's directory in that of a sandbox.
const DirName = "ca"

const (
	day = 24 * time.Hour
	// A sandbox keeps the authority that it started with, so renewal leaves a long margin.
	lifetime   = 5 * 365 * day
	renewAfter = 3 * 365 * day
	// backdate covers a guest whose clock is behind.
	backdate = day

	authorityFile = "authority.pem"
	// madeHeader, on the key's PEM block, tells the age without parsing the certificate.
	madeHeader = "Made"
	certType   = "CERTIFICATE"
	keyType    = "PRIVATE KEY"
)

// An Authority signs certificates for one sandbox. It is safe for concurrent use.
type Authority struct {
	dir       string
	cert, key []byte // DER

	mu     sync.Mutex
	signer *signer
	leaves map[string]leaf
}

// Open returns the authority kept in dir, which the sandbox must not be able to reach.
// It makes a new one if there is none, or if that one is old or damaged.
func Open(dir string) (*Authority, error) {
	a, err := open(dir, time.Now())
	if err != nil {
		return nil, msg.WithHint(fmt.Errorf("the sandbox's certificate authority: %w", err),
			"check that "+dir+" is yours, and that its disk has room")
	}
	return a, nil
}

func open(dir string, now time.Time) (*Authority, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	// Files in dir become the sources of mounts, which must be real paths.
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return nil, err
	}
	a := &Authority{dir: dir}
	if ok, err := a.load(now); ok || err != nil {
		return a, err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	if ok, err := a.load(now); ok || err != nil {
		return a, err
	}
	return a, a.create(now)
}

// load reports whether it found an authority that is fit to use.
func (a *Authority) load(now time.Time) (bool, error) {
	data, err := os.ReadFile(filepath.Join(a.dir, authorityFile))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	cert, rest := pem.Decode(data)
	key, _ := pem.Decode(rest)
	if cert == nil || key == nil || cert.Type != certType || key.Type != keyType {
		return false, nil
	}
	a.cert, a.key = cert.Bytes, key.Bytes
	made, err := time.Parse(time.RFC3339, key.Headers[madeHeader])
	age := now.Sub(made)
	return err == nil && age > -backdate && age < renewAfter, nil
}

// create needs the directory's lock.
func (a *Authority) create(now time.Time) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		// Verifiers find an issuer by name, and a sandbox within a sandbox trusts two of these.
		Subject:               pkix.Name{Organization: []string{"paddock"}, CommonName: "paddock sandbox " + rand.Text()[:8]},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.Add(lifetime),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
	if a.cert, err = x509.CreateCertificate(rand.Reader, template, template, key.Public(), key); err != nil {
		return err
	}
	if a.key, err = x509.MarshalPKCS8PrivateKey(key); err != nil {
		return err
	}
	data := append(encodePEM([][]byte{a.cert}), pem.EncodeToMemory(&pem.Block{
		Type:    keyType,
		Headers: map[string]string{madeHeader: now.UTC().Format(time.RFC3339)},
		Bytes:   a.key,
	})...)
	return safefs.WriteCache(filepath.Join(a.dir, authorityFile), data)
}
