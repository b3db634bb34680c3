package config

import (
	"strings"
	"time"
)

const (
	defaultIdleTimeout = 30 * time.Minute
	minIdleTimeout     = time.Second
)

func (b *builder) idleTimeout(s Setting) (err error) {
	if strings.EqualFold(s.Args[0], "off") {
		b.IdleTimeout = 0
	} else if b.IdleTimeout, err = parseDuration(s.Args[0]); err != nil || b.IdleTimeout != 0 && b.IdleTimeout < minIdleTimeout {
		return s.bad("a duration of a second or more", "give one such as 90s or 2h, or off")
	}
	return nil
}
