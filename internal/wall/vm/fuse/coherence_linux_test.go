package fuse

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// Whichever side makes a change, and whatever the guest has cached by then, both sides see the same.
func TestBothSidesAgree(t *testing.T) {
	const describe = `find . -type d -printf '%p %m %T@\n' -o -printf '%p %y %m %s %T@ %l\n' | sort; grep -rs . . | sort
		for p in {a,b}/{a,b}{,/a,/b}; do if test -e $p; then echo $p; fi; done`
	for seed := range uint64(2) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			g, random := newGuest(t, "mkdir -p {a,b}/a"), rand.New(rand.NewPCG(seed, 0))
			path := func() string {
				return fmt.Sprintf("%c/%c/%c", 'a'+random.IntN(2), 'a'+random.IntN(2), 'a'+random.IntN(2))[:1+2*min(random.IntN(5), 2)]
			}
			for step := 0; step < 12 && !t.Failed(); step++ {
				script := "{ "
				for range 5 {
					choices := []string{
						"echo N >P", "echo N >>P", "mkdir -p P", "mkdir -p P", "rm -r P", "mv -T P Q", "mv -T P Q", "cp -aT P Q",
						"ln -sT N P", "chmod 7M P", "touch -hd @N P", "echo N >t && mv -T t P", "rm P && echo N >P",
					}
					script += strings.NewReplacer("P", path(), "Q", path(), "N", fmt.Sprint(100+step), "M", fmt.Sprintf("%02o", step%64)).
						Replace(choices[random.IntN(len(choices))]) + " || :; "
				}
				script += "} 2>/dev/null"
				if t.Log(script); random.IntN(2) == 0 {
					g.run(script)
					script = ":"
				}
				g.change(script)
				g.wantOnHost(describe, g.run(describe))
			}
		})
	}
}

// This is how every directory is on macOS.
func TestUnwatchedChangesShowSoon(t *testing.T) {
	g := newGuest(t, "mkdir d; echo 1 >d/f; touch d/old")
	unlock := g.lock()
	g.watcher.limit = 0
	unlock()
	const look = "$(cat d/f d/new 2>/dev/null; echo d/*)"
	g.want(": "+look+"; echo "+look, "1 d/f d/old") // a read leaves the attributes in doubt until the next look
	g.change("echo 22 >d/f; echo 3 >d/new; rm d/old")
	g.want(`for _ in {1..600}; do seen=$(echo `+look+`); [[ $seen == "22 3 d/f d/new" ]] && break; sleep 0.1; done; echo $seen`, "22 3 d/f d/new")
}
