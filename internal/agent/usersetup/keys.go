package usersetup

import (
	"errors"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// setKey records where one of the agent's keys comes from.
func (r *reader) setKey(k Key) {
	r.remember(k.Value)
	r.out.Keys = append(r.out.Keys, k)
}

// offerKeyCommand offers to run a command on the host that prints a key, and reports whether the user has agreed.
func (r *reader) offerKeyCommand(variable, title, command string) bool {
	shown := command
	for _, value := range inCommand("", command) {
		r.remember(value)
		shown = strings.ReplaceAll(shown, value, "...")
	}
	// The sandbox could rewrite a script of the project's, and so run code on the host.
	for _, path := range r.pathsIn(command) {
		_, _, err := r.Host.Resolve(path)
		if errors.Is(err, host.ErrUntrusted) {
			r.leaveOut("%s: %s %v", title, r.short(path), host.ErrUntrusted)
			return false
		}
	}
	text := "run " + title + " on this machine, and keep the key that it prints outside: " + shown
	if !r.grant(Grant{Text: text, Command: command, ForModel: true}) {
		return false
	}
	r.setKey(Key{Variable: variable, Command: command})
	return true
}
