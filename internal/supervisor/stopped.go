package supervisor

import (
	"fmt"

	"github.com/paddock-sandbox/paddock/internal/hint"
)

// WhileStopped calls change while nothing runs in the sandbox. One that is up with no session is stopped for it,
// and starts as it was at its next use.
func (c Client) WhileStopped(change func() error) error {
	claim, err := c.Box.Claim()
	if err != nil {
		return err
	}
	defer claim.Close()
	if len(c.Status(true).Sessions) > 0 {
		return hint.With(fmt.Errorf("the sandbox %s is in use, and must start anew for this", c.Box.ID),
			"end what runs there, or stop it with paddock down "+c.Box.ID.String())
	}
	lock, _, err := c.halt()
	if err != nil {
		return err
	}
	defer lock.Close()
	return change()
}
