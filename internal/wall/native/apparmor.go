package native

import (
	"fmt"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// AppArmorProfile returns the lines of a profile that exempts one binary from AppArmor's restriction of user
// namespaces, and changes nothing else. The path must have its symlinks resolved.
func AppArmorProfile(path string) []string {
	var pattern strings.Builder
	for _, b := range []byte(path) {
		// Bytes that have a meaning in AppArmor's patterns are written as octal escapes.
		if b < ' ' || b > '~' || strings.IndexByte(`\"*?[]{}^@,#`, b) >= 0 {
			fmt.Fprintf(&pattern, `\%03o`, b)
		} else {
			pattern.WriteByte(b)
		}
	}
	return []string{"abi <abi/4.0>,", `profile paddock "` + pattern.String() + `" flags=(unconfined) {`, "  userns,", "}"}
}

// appArmorFix returns a one-line hint that ends with the shell command which installs the profile.
func appArmorFix(path string) string {
	words := []string{`printf '%s\n'`}
	for _, line := range AppArmorProfile(path) {
		words = append(words, msg.Quote(line))
	}
	return "allow them to this binary, and so to whoever can replace it, with: " + strings.Join(words, " ") +
		" | sudo tee /etc/apparmor.d/paddock && sudo apparmor_parser -r /etc/apparmor.d/paddock"
}
