package supervisor

import (
	"errors"
	"fmt"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// ErrAlone reports settings that are too weak to share, so that their command needs a fresh instance.
var ErrAlone = msg.WithHint(errors.New("--git open and level none are for one command, not for a sandbox that stays up"), "use paddock run")

// An Opener is the one way into a sandbox, for the command line, the Go API and MCP. It validates the settings, has
// them trusted and has an open network confirmed, in that order, and it reads the files at most once.
//
// Visit leads to the lasting sandbox, and Fresh to an instance for one command. FallsBack says when to go from the
// first to the second. An Opener is for one opening, and is not safe for concurrent use.
type Opener struct {
	Host    host.Host
	Store   store.Store
	Request config.Request
	// Use says what is to run, and whether an open network is confirmed already. The Opener fills in the rest.
	Use Use

	// Notify, if set, shows the user escaped lines.
	Notify func(string)
	// Approve, if set, is how a program decides on a connection that no rule covers.
	Approve Approver
	// AskTrust, if set, asks about the files that need trust. One that stays untrusted fails the opening.
	AskTrust func(*config.Config) error
	// ConfirmOpen, if set, returns nil once the user has agreed to a rule that opens the network.
	ConfirmOpen func(policy.Rule) error
	// BeforeStart, if set, is the last step before a lasting sandbox is started. Its error starts nothing.
	BeforeStart func(sandbox.Options) error

	who      *config.Identity
	settings *config.Config
}

// Identify returns which sandbox is meant.
func (o *Opener) Identify() (config.Identity, error) {
	if o.who == nil {
		who, err := config.Identify(o.Host, o.Store, o.Request.Dir, o.Request.Sandbox)
		if err != nil {
			return who, err
		}
		o.who = &who
	}
	return *o.who, nil
}

// load returns the settings of the Request alone, without what an `up` has left in the record.
func (o *Opener) load() (*config.Config, error) {
	if o.settings == nil {
		who, err := o.Identify()
		if err != nil {
			return nil, err
		}
		c, err := who.Load(o.Host, o.Store, o.Request)
		if err != nil {
			return nil, err
		}
		o.settings = c
	}
	return o.settings, nil
}

// confirm fails if layers open the network and nobody agrees. Nobody is asked twice.
func (o *Opener) confirm(layers []policy.Layer) error {
	rule, open := policy.Opens(layers)
	if !open || o.Use.OpenConfirmed {
		return nil
	}
	if o.ConfirmOpen == nil {
		return msg.WithHint(fmt.Errorf("%s (allow %s) amounts to an open network, which nobody has confirmed", rule.Origin, rule),
			"allow the hosts that are needed by name, or start the sandbox from a terminal")
	}
	err := o.ConfirmOpen(rule)
	o.Use.OpenConfirmed = err == nil
	return err
}

// Look returns what the settings come to once they are trusted, or their mistake. It makes nothing.
func (o *Opener) Look() (*spec.Spec, error) {
	c, err := o.load()
	if err != nil {
		return nil, err
	}
	return o.LookAt(c)
}

func (o *Opener) trust(c *config.Config) error {
	if o.AskTrust == nil {
		return nil
	}
	return o.AskTrust(c)
}

// LookAt is Look for settings that the caller has loaded, such as those of a ticket that is not made yet.
func (o *Opener) LookAt(c *config.Config) (*spec.Spec, error) {
	if err := o.trust(c); err != nil {
		return nil, err
	}
	s, _, err := c.Spec(config.Purpose{Looking: true})
	return s, err
}

// Fresh returns what sandbox.Run needs for an instance of its own. It gives show the notices, before any question
// about the network.
func (o *Opener) Fresh(show func(notices ...string)) (sandbox.Options, error) {
	c, err := o.load()
	if err != nil {
		return sandbox.Options{}, err
	}
	if err := o.trust(c); err != nil {
		return sandbox.Options{}, err
	}
	options, notices, err := o.use(c.Identity).resolve(c)
	if err != nil {
		return options, err
	}
	show(slices.Concat(c.Notices, notices)...)
	// With no wall, no rule has any effect.
	if options.Spec.Level != spec.None {
		if err := o.confirm(options.Spec.Layers); err != nil {
			return options, err
		}
	}
	options.Store, options.Notify = o.Store, o.Notify
	options.Box, err = c.Open(o.Store)
	return options, err
}

// use returns the Use with all that follows from the Request.
func (o *Opener) use(who config.Identity) Use {
	use, r := o.Use, o.Request
	use.Host, use.Here, use.Dir = o.Host, r.Dir, who.Workspace.Dir
	use.Profile, use.Flags, use.Given = r.Profile, config.Keep(r.Flags, r.Dir), r.Given
	use.Approves = o.Approve != nil
	return use
}

// FallsBack reports whether err, which came of a Visit, leaves a Fresh instance as the way to run the command.
func (o *Opener) FallsBack(err error) bool {
	bestEffort := slices.ContainsFunc(o.Request.Flags, func(f config.Flag) bool { return f.Name == "best-effort" })
	return errors.Is(err, ErrAlone) || bestEffort && errors.Is(err, wall.ErrUnavailable)
}

// A Visit is one use of a lasting sandbox. Its Up, Wake, Exec and Lease start the sandbox if it is not running.
type Visit struct {
	Client
	opener *Opener
	use    Use
}

// Visit checks the flags, which count whether or not the sandbox is running, and makes the sandbox on its first use.
// The files are left unread until a start needs them, as a running sandbox keeps those that it began with.
func (o *Opener) Visit() (Visit, error) {
	who, err := o.Identify()
	if err != nil {
		return Visit{}, err
	}
	// A mistake in the settings makes no sandbox.
	if !who.Exists {
		c, err := o.load()
		if err != nil {
			return Visit{}, err
		}
		if err := c.Check(); err != nil {
			return Visit{}, err
		}
	}
	alone, open := config.Weakens(config.Keep(o.Request.Flags, o.Request.Dir))
	if alone {
		return Visit{}, ErrAlone
	}
	// Where nobody can be asked, a running sandbox still accepts the rules that were confirmed for it.
	if o.ConfirmOpen != nil {
		if err := o.confirm(open); err != nil {
			return Visit{}, err
		}
	}
	box, err := who.Open(o.Store)
	return Visit{Client{Store: o.Store, Box: box, Notify: o.Notify}, o, o.use(who)}, err
}

// prepare does before a start what the supervisor cannot, as it has nobody to ask. The supervisor checks it all again.
func (v Visit) prepare(use *Use) error {
	o := v.opener
	box, err := o.Store.Find(v.Box.ID)
	if err != nil {
		return err
	}
	// The flags of an `up` or a snapshot hold for this start too.
	var c *config.Config
	if kept := Request(box, Use{}); kept.Profile == "" && len(kept.Kept) == 0 {
		c, err = o.load()
	} else {
		c, err = o.who.Load(o.Host, o.Store, Request(box, *use))
	}
	if err != nil {
		return err
	}
	s, err := o.LookAt(c)
	if err != nil {
		return err
	}
	if s.Level == spec.None {
		return ErrAlone
	}
	if err := o.confirm(s.Layers); err != nil {
		return err
	}
	use.OpenConfirmed, use.MayStart = o.Use.OpenConfirmed, true
	if o.BeforeStart == nil {
		return nil
	}
	return o.BeforeStart(sandbox.Options{Host: o.Host, Store: o.Store, Box: box, Spec: s, Notify: o.Notify})
}

// Up keeps the sandbox running until Down.
func (v Visit) Up() error { return v.do(request{Op: opUp, Use: v.use}, v.prepare) }

// Wake carries on from a snapshot. The sandbox then stays up for the same reasons as before.
func (v Visit) Wake() error { return v.do(request{Op: opWake, Use: v.use}, v.prepare) }
