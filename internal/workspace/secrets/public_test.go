package secrets

import "testing"

func TestOnlyCertificatesArePublic(t *testing.T) {
	block := func(kind string) string { return "-----BEGIN " + kind + "-----\nAAAA\n-----END " + kind + "-----\n" }
	certificate := block("CERTIFICATE")
	for content, want := range map[string]bool{
		certificate: true,
		"# issuer\r\n" + certificate + "\n" + block("PUBLIC KEY"): true,
		certificate + block("PRIVATE KEY"):                        false,
		"hunter2\n" + certificate:                                 false,
		certificate + "hunter2":                                   false,
		"-----BEGIN EC PRIVATE KEY-----\n!\n" + certificate:       false,
		"": false,
	} {
		if IsPublic("a/ca.pem", []byte(content)) != want {
			t.Errorf("%q is not taken for public = %v", content, want)
		}
	}
}
