package sshagent

import (
	"encoding/pem"
	"testing"
)

func FuzzPublicKey(f *testing.F) {
	const blob, key = "\x00\x00\x00\x04type\x00\x00\x00\x01k", "type AAAABHR5cGUAAAABaw=="
	private := privateKeyMagic + "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x0d" + blob + "private half"
	for text, want := range map[string]string{
		"me@example.com " + key + " comment\r\n": key,
		"other AAAABHR5cGUAAAABaw==":             "",
		string(pem.EncodeToMemory(&pem.Block{Type: "OPENSSH PRIVATE KEY", Bytes: []byte(private)})): key,
		string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: []byte(blob)})):        "",
	} {
		if got := PublicKey(text); got != want {
			f.Errorf("%q has the key %q, want %q", text, got, want)
		}
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if found := PublicKey(text); PublicKey(found) != found {
			t.Errorf("%q has the key %q, which does not parse", text, found)
		}
	})
}
