package cli

import (
	"fmt"

	"github.com/paddock-sandbox/paddock/internal/agent"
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
