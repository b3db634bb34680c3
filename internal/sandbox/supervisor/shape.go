package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// shape is the settings of the running sandbox.
type shape struct {
	// config has the files as they were at the start. They are never read again.
	config *config.Config
	// host is the first user's, with the secrets that later ones brought.
	host    host.Host
	profile string
	// flags hold for all users until the sandbox stops. kept are those that `up` gave, which outlast a parking.
	flags, kept []store.Flag
	// first is the Spec of the start, which says what cannot change.
	first *spec.Spec
	// confirmed lists the open rules that the user has confirmed.
	confirmed []string
}

// merged appends flags, and drops the earlier of two that are the same.
func merged(earlier, later []store.Flag) []store.Flag {
	return append(slices.DeleteFunc(slices.Clone(earlier), func(f store.Flag) bool { return slices.Contains(later, f) }), later...)
}

// join starts the sandbox for its first user, and fits it to each later one. It returns what that user is to run.
// With forAll, flags that would be for one command hold for all.
func (s *server) join(use Use, forAll bool) (sandbox.Options, error) {
	s.change.Lock()
	defer s.change.Unlock()
	return s.joinLocked(use, forAll)
}

func (s *server) joinLocked(use Use, forAll bool) (sandbox.Options, error) {
	if s.config == nil {
		return s.begin(use, forAll)
	}
	return s.fit(use, forAll)
}

// fit is join for a later user. It needs the change lock.
func (s *server) fit(use Use, forAll bool) (sandbox.Options, error) {
	live, err := s.running()
	if err != nil {
		return sandbox.Options{}, err
	}
	if use.Profile != "" && use.Profile != s.profile {
		return sandbox.Options{}, s.refuse(fmt.Errorf("it was not started with --profile %s", use.Profile))
	}
	if err := s.config.Serves(use.Given); err != nil {
		return sandbox.Options{}, s.refuse(err)
	}
	// What the user's environment lacks is taken from the sandbox's, so a second terminal need not hold the keys.
	h := use.Host
	h.Environ, h.Given = slices.Concat(s.host.Environ, h.Environ), map[string]string{}
	maps.Copy(h.Given, s.host.Given)
	maps.Copy(h.Given, use.Host.Given)
	c, err := s.config.Again(h, use.Dir, merged(s.flags, use.Flags))
	if err != nil {
		return sandbox.Options{}, err
	}
	o, notes, err := s.options(c, h, use)
	if err != nil {
		return o, err
	}
	o.Host = use.Host
	o.Host.Environ, o.Host.Given = slices.Concat(secretsOf(h, o.Spec), use.Host.Environ), h.Given
	if err := config.Fits(s.first, o.Spec, use.Flags); err != nil {
		return o, s.refuse(err)
	}
	if err := s.checkOpen(o.Spec, use.OpenConfirmed); err != nil {
		return o, err
	}
	if err := live.Apply(s.ctx, o, func() error { return s.adjust(o.Spec) }); err != nil {
		return o, err
	}
	s.announce(notes...)
	s.flags, s.host.Given = merged(s.flags, config.Lasting(use.Flags, forAll, false)), h.Given
	s.host.Environ = append(slices.DeleteFunc(s.host.Environ, func(entry string) bool {
		return slices.Contains(secretsOf(h, o.Spec), entry)
	}), secretsOf(h, o.Spec)...)
	return o, nil
}

func secretsOf(h host.Host, s *spec.Spec) (environ []string) {
	for _, secret := range s.Secrets {
		if value := h.Getenv(secret.From); value != "" {
			environ = append(environ, secret.From+"="+value)
		}
	}
	return environ
}

func (s *server) refuse(difference error) error {
	return msg.WithHint(fmt.Errorf("the sandbox %s %w, and %w", s.box.ID, ErrDiffers, difference),
		"stop it first with paddock down "+s.box.ID.String()+", or use another with -s NAME")
}

// begin is join for the first user.
func (s *server) begin(use Use, forAll bool) (sandbox.Options, error) {
	box, err := s.store.Find(s.box.ID)
	if err != nil {
		return sandbox.Options{}, err
	}
	wanted := box.Record.Wanted
	request := Request(box, use)
	c, err := config.Load(use.Host, s.store, request)
	if err != nil {
		return sandbox.Options{}, err
	}
	o, notes, err := s.options(c, use.Host, use)
	if err != nil {
		return o, err
	}
	if err := s.checkOpen(o.Spec, use.OpenConfirmed); err != nil {
		return o, err
	}
	s.announce(slices.Concat(takeNotes(s.box), c.Notices, notes)...)
	if err := s.start(o); err != nil {
		return o, err
	}
	first := *o.Spec
	first.Wall = s.live.Wall()
	s.config, s.host, s.profile, s.first, s.kept = c, use.Host, request.Profile, &first, wanted.Flags
	s.flags = merged(Request(box, Use{}).Kept, config.Lasting(use.Flags, forAll, true))
	s.hooks.set(o.Spec, box.Record.SetUp)
	s.mu.Lock()
	s.pinned = wanted.Up
	s.mu.Unlock()
	if wanted.Asleep != nil {
		if err := s.carryOn(wanted.Asleep, use); err != nil {
			return o, err
		}
	}
	return o, s.adjust(o.Spec)
}

// Request returns what a sandbox that is not running starts from: the user's flags, over those of an `up` or a snapshot.
func Request(box store.Sandbox, use Use) config.Request {
	profile, flags := box.Record.Wanted.Profile, box.Record.Wanted.Flags
	if saved := box.Record.Wanted.Asleep; saved != nil {
		profile, flags = saved.Profile, saved.Flags
	}
	return config.Request{Dir: use.Dir, Sandbox: box.ID.String(), Profile: cmp.Or(use.Profile, profile), Kept: merged(flags, use.Flags), Given: use.Given}
}

// resolve returns what a Use comes to under the settings, and notices for the user.
func (u Use) resolve(c *config.Config) (o sandbox.Options, notes []string, err error) {
	o = sandbox.Options{Host: u.Host, Here: u.Here, Shell: u.Shell, Safe: u.Safe, Args: u.Args}
	o.Checkpoint = u.Checkpoint || u.Agent != "" && !u.NoCheckpoint
	if u.Agent != "" {
		profile, ok := agent.Lookup(u.Agent)
		if u.Agent == DefaultAgent {
			profile, err = c.DefaultAgent()
		} else if !ok {
			err = msg.WithHint(fmt.Errorf("the paddock that started this sandbox knows no agent %s", u.Agent), "stop it with paddock down")
		}
		if err != nil {
			return o, nil, err
		}
		o.Agent = &profile
	}
	o.Spec, notes, err = c.Spec(config.Purpose{Agent: o.Agent, Args: o.Args})
	return o, notes, err
}

func (s *server) options(c *config.Config, h host.Host, use Use) (sandbox.Options, []string, error) {
	use.Host = h
	o, notes, err := use.resolve(c)
	if o.Store, o.Box = s.store, s.box; err == nil && o.Spec.Level == spec.None {
		err = msg.WithHint(errors.New("at level none there is no sandbox to keep running"), "use paddock run, or another level")
	}
	return o, notes, err
}

// DefaultAgent stands, as a Use's Agent, for the one that the settings name.
const DefaultAgent = "default"

// checkOpen refuses an open rule that nobody has confirmed.
func (s *server) checkOpen(wanted *spec.Spec, confirmed bool) error {
	for _, layer := range wanted.Layers {
		for _, rule := range layer.Rules {
			if err := s.checkRule(rule, confirmed); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *server) checkRule(rule policy.Rule, confirmed bool) error {
	switch {
	case rule.Action != policy.Allow || !rule.Open() || slices.Contains(s.confirmed, rule.String()):
	case confirmed:
		s.confirmed = append(s.confirmed, rule.String())
	default:
		return msg.WithHint(fmt.Errorf("%s (allow %s) amounts to an open network, which nobody has confirmed for the sandbox %s", rule.Origin, rule, s.box.ID),
			"stop it with paddock down, and start it from a terminal")
	}
	return nil
}

// adjust follows the ports and the idle timeout of a Spec: at the start, and after each join and reload.
// It needs the change lock.
func (s *server) adjust(wanted *spec.Spec) error {
	live, err := s.running()
	if err != nil {
		return err
	}
	if s.status(false).State == Paused {
		if err := live.Freeze(false); err != nil {
			return err
		}
		defer live.Freeze(true) //nolint:errcheck // only a machine that has ended fails
	}
	if err := live.ApplyPorts(wanted); err != nil {
		return err
	}
	if s.idleTimeout == nil {
		s.idleTimeout = make(latest, 1)
		go s.parkWhenIdle(live, s.idleTimeout)
	}
	s.idleTimeout.set(wanted.IdleTimeout)
	return nil
}

// reload follows an edit of the saved rules, a policy or a namespace.
func (s *server) reload(use Use) ([]string, error) {
	s.change.Lock()
	defer s.change.Unlock()
	live, err := s.running()
	if err != nil {
		return nil, err
	}
	c, err := s.config.Again(s.host, s.first.Dir, s.flags)
	if err != nil {
		return nil, err
	}
	wanted, _, err := c.Spec(config.Purpose{Looking: true})
	if err != nil {
		return nil, err
	}
	wanted, notes := s.withoutOpen(wanted, use.OpenConfirmed)
	if err := live.ApplyRules(s.ctx, wanted); err != nil {
		return nil, err
	}
	return notes, s.adjust(wanted)
}

// withoutOpen leaves out the open rules that nobody has confirmed, so that none of them holds up a deny.
// What the user has just confirmed is an edit of paddock net, and nothing in a policy or a namespace.
func (s *server) withoutOpen(wanted *spec.Spec, confirmed bool) (_ *spec.Spec, notes []string) {
	narrowed := *wanted
	narrowed.Layers = slices.Clone(wanted.Layers)
	for i, layer := range wanted.Layers {
		narrowed.Layers[i].Rules = slices.DeleteFunc(slices.Clone(layer.Rules), func(rule policy.Rule) bool {
			err := s.checkRule(rule, confirmed && layer.Name == config.LayerEdits)
			if err != nil {
				notes = append(notes, msg.Escape(err.Error())+", so it is left out\n  "+msg.Hint(err))
			}
			return err != nil
		})
	}
	return &narrowed, notes
}
