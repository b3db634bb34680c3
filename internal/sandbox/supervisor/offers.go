package supervisor

import (
	"errors"

	"github.com/paddock-sandbox/paddock/internal/terminal/console"
)

// askOffers puts the unanswered offers of the agent that is about to run to the user. The answer goes to the store,
// where the supervisor finds it, whether or not the sandbox is running already.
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
	err = c.AskOffers(profile, o.AskOffers)
	if errors.Is(err, console.ErrNoTerminal) {
		return nil
	}
	return err
}
