package config

import (
	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// RuleLayers returns the network rules, lowest first, as they would be with every file trusted. They are only to be shown.
func (c *Config) RuleLayers() ([]policy.Layer, error) {
	s, _, err := c.build(Purpose{Looking: true})
	if err != nil {
		return nil, err
	}
	return s.Layers, nil
}

// OwnOnly reports whether an entry of a namespace does what no project may, however trusted.
func OwnOnly(e modfile.Entry) bool {
	if e.Key != modfile.Env && e.Key != modfile.Secret {
		return false
	}
	b := new(Config).newBuilder(Purpose{Looking: true})
	return msg.Hint(b.apply(Setting{Entry: e, fromProject: true})) == ownFileOnly || len(b.notices) > 0
}
