package secrets

import (
	"bytes"
	"encoding/pem"
	"slices"
	"strings"
)

// IsPublic reports whether a file that is hidden for its name is one in PEM form with nothing but certificates and public keys.
// Projects keep such files beside their private keys, under the same ending. Lines that start with # may stand between the blocks.
func IsPublic(path string, data []byte) bool {
	if !strings.HasSuffix(strings.ToLower(path), ".pem") || InContent(data) {
		return false
	}
	public := [...]string{"CERTIFICATE", "TRUSTED CERTIFICATE", "CERTIFICATE REQUEST", "PUBLIC KEY", "RSA PUBLIC KEY", "X509 CRL", "DH PARAMETERS"}
	blocks := 0
	for rest := bytes.TrimSpace(data); len(rest) > 0; rest = bytes.TrimSpace(rest) {
		if rest[0] == '#' {
			_, rest, _ = bytes.Cut(rest, []byte("\n"))
			continue
		}
		block, after := pem.Decode(rest)
		if block == nil || !slices.Contains(public[:], block.Type) {
			return false
		}
		// Decode skips whatever comes before a block that it can read, and that could be a secret.
		consumed := rest[:len(rest)-len(after)]
		if bytes.LastIndex(consumed, []byte("-----BEGIN")) != 0 {
			return false
		}
		blocks, rest = blocks+1, after
	}
	return blocks > 0
}
