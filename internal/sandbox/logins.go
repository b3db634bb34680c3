package sandbox

import (
	"context"
	"fmt"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/agent/login"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// openLogin returns the source of a login's access token, and a token from it. All bindings of one login share a source.
func (in *instance) openLogin(ctx context.Context, l spec.Login, known []secretBinding) (*login.Source, string, error) {
	if i := slices.IndexFunc(known, func(b secretBinding) bool { return b.login == l }); i >= 0 {
		known[i].source.Forget()
		return known[i].source, known[i].value, nil
	}
	return login.Open(ctx, in.Host, in.Store.RefreshDir(), l)
}

// lookupIn returns the function with which the gateway gets the current token of a login.
func lookupIn(b secretBinding) func(context.Context, string) (string, error) {
	return func(ctx context.Context, refused string) (string, error) {
		token, err := b.source.Token(ctx, refused)
		if err != nil {
			err = fmt.Errorf("%w; run %s outside the sandbox, and log in there if it asks", err, b.login.Store.Format)
		}
		return token, err
	}
}

// closeLogins waits for any refresh that is under way, which must not be cut short by paddock's exit.
func (in *instance) closeLogins() {
	in.accessMu.Lock()
	held := in.access.secrets
	in.accessMu.Unlock()
	for _, b := range held {
		if b.source != nil {
			b.source.Close()
		}
	}
}

// moveLoginsOut takes the keys that were typed into an agent out of the private home, and returns notices for the user.
// A sandbox that keeps its home on a disk of its own must have been synced first.
func (in *instance) moveLoginsOut() []string {
	home, logins := in.Store.LoginDirs(in.Box.ID)
	notices, err := agent.MoveLoginsOut(in.Host, home, logins)
	if err != nil {
		return []string{"warning: looking for logins in the sandbox's home: " + msg.Escape(err.Error())}
	}
	return notices
}

// moveLoginsOutLive is moveLoginsOut for a sandbox that goes on running, and must see at once that they are gone.
func (in *instance) moveLoginsOutLive() []string {
	notices := in.moveLoginsOut()
	if len(notices) == 0 {
		return nil
	}
	in.replicator.afterCommand()
	if m := in.machine(); m != nil {
		m.Sync(context.Background())
	}
	return notices
}

// standIn returns the value that a secret's variable has inside. It has the secret's public prefix once the gateway
// knows the value. The gateway also accepts it without.
func (in *instance) standIn(s spec.Secret) string {
	in.accessMu.Lock()
	defer in.accessMu.Unlock()
	for _, b := range in.access.secrets {
		if b.name == s.Name && slices.Contains(s.Hosts, b.host) {
			return b.prefix + in.Box.StandIn(s.Name)
		}
	}
	return in.Box.StandIn(s.Name)
}
