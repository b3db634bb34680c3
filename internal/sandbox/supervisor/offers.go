package supervisor

import (
	"errors"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/terminal/console"
)

// askOffers puts the unanswered offers of the agent that is about to run to the user, and offers a login to a user
// who has none. The answers go to the store, where the supervisor finds it, whether or not the sandbox is running already.
//
// It leaves a mistake in the settings for the start to report, since a running sandbox does not read its files again.
func (o *Opener) askOffers() error {
	if o.AskOffers == nil || o.Use.Agent == "" {
		return nil
	}
	c, err := o.load()
	if err != nil {
		return nil //nolint:nilerr // See above.
	}
	profile, err := o.Use.profile(c)
	if err != nil || !c.HasWall() {
		return nil //nolint:nilerr // See above.
	}
	// A login that was made inside counts as one, once it has been moved out.
	moved, err := c.MoveLoginsOut(true)
	if o.Notify != nil && len(moved) > 0 {
		o.Notify(strings.Join(moved, "\n"))
	}
	if err == nil {
		err = c.AskOffers(profile, o.Use.Args, o.AskOffers)
	}
	if errors.Is(err, console.ErrNoTerminal) {
		return nil
	}
	return err
}
