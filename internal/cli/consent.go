package cli

import (
	"context"
	"fmt"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/terminal/console"
)

// askOffers lists what an agent could take along from the user's machine, and asks about all of it at once.
func askOffers(profile agent.Profile, offers []agent.Offer) (bool, error) {
	list := agent.ListOffers(fmt.Sprintf("For %s, in all your sandboxes, paddock can:", profile.Title), offers)
	yes, err := console.Confirm(list + "\nDo that?")
	if err == nil && !yes {
		notify("if you change your mind, run paddock auth import " + profile.Name)
	}
	return yes, err
}

// logIn offers to run an agent's own login on the host, and runs it if the user agrees.
func logIn(profile agent.Profile, h host.Host) (bool, error) {
	yes, err := console.Confirm(fmt.Sprintf(
		"%s has no login or key. paddock can run \"%s\" now, outside the sandbox and away from this\n"+
			"project, and use that login in all your sandboxes. Log in, and leave it if it stays open. Do that?",
		profile.Title, profile.LoginCommand()))
	if err != nil || !yes {
		return false, err
	}
	return true, profile.LogIn(context.Background(), h)
}
