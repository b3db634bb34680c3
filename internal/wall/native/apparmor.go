package native

import (
	"fmt"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// AppArmorProfile returns the lines that exempt the binary at a real path from AppArmor's rule, and from nothing else.
func AppArmorProfile(path string) []string {
	var pattern strings.Builder
	for _, b := range []byte(path) {
		if b < ' ' || b > '~' || strings.IndexByte(`\"*?[]{}^@,#`, b) >= 0 {
			fmt.Fprintf(&pattern, `\%03o`, b)
		} else {
			pattern.WriteByte(b)
		}
	}
	return []string{"abi <abi/4.0>,", `profile paddock "` + pattern.String() + `" flags=(unconfined) {`, "  userns,", "}"}
}

// appArmorFix returns one line, which ends with the command that installs that profile.
func appArmorFix(path string) string {
	words := []string{`printf '%s\n'`}
	for _, line := range AppArmorProfile(path) {
		words = append(words, msg.Quote(line))
	}
	return "allow them to this binary, and so to whoever can replace it, with: " + strings.Join(words, " ") +
		" | sudo tee /etc/apparmor.d/paddock && sudo apparmor_parser -r /etc/apparmor.d/paddock"
}
