package guest_test

import (
	"os"
	"slices"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/lab"
)

// lending runs a test as an ordinary user, on each wall that can lend.
func lending(t *testing.T, body func(*sandbox)) {
	t.Helper()
	asUser(t, func() *lab.Lab { return newLendingLab(t) }, body)
}

func newLendingLab(t *testing.T) *lab.Lab {
	lab.OnlyOn(t, "native", "image", "docker", "podman")
	lab.Need(t, "perl")
	return lab.New(t)
}

func (s *sandbox) startWithout(want ...string) {
	s.t.Helper()
	if got := s.start(); !slices.Equal(got, want) {
		s.t.Fatalf("unlent: got %q, want %q", got, want)
	}
}

func changeLoan(s *sandbox) {
	s.outside(`mkdir -p dist/sub; echo old >dist/a; touch dist/b dist/sub/c dist/secret`, "")
	s.lend("dist")
	s.outside(`mknod "$COPY/dist/secret" c 0 0`, "")
	s.startWithout()
	s.inside(`echo new >>dist/a; rm -r dist/b dist/sub; mkdir dist/sub; cat dist/a; ls dist dist/sub`, "old new dist: a sub dist/sub:")
	s.outside(`cat dist/a "$COPY/dist/a"; ls dist/b dist/sub; stat -c %F "$COPY/dist/b"`, "old old new dist/b dist/sub: c character special file")
	s.inside(`rename dist old; ls . old; rm -r old; ls`, ".: old old: a sub")
	s.outside(`ls -A "$COPY"; ls dist`, "a b secret sub")
}

func TestLoanTakesTheChanges(t *testing.T) { lending(t, changeLoan) }

func TestLoanForRoot(t *testing.T) {
	asUser(t, func() *lab.Lab { return lab.NewAsRoot(t) }, changeLoan)
}

func TestLoanUnderBubblewrap(t *testing.T) {
	asUser(t, func() *lab.Lab {
		lab.Need(t, "bwrap", "perl")
		l := lab.New(t)
		l.Setenv("PADDOCK_WALL", "bwrap")
		return l
	}, changeLoan)
}

func TestLoanWithAnyName(t *testing.T) {
	lending(t, func(s *sandbox) {
		const name = "a,b:c\\\xff"
		must(t, os.Mkdir(name, 0o755))
		s.outside(`for dir in a*; do echo there >"$dir/file"; done`, "")
		s.lend(name, "missing\xfe")
		s.startWithout("missing\xfe")
		s.inside(`rename a* plain; cat plain/file`, "there")
	})
}

func TestLoanFollowsNoLink(t *testing.T) {
	lending(t, func(s *sandbox) {
		s.outside(`mkdir -p real a/b c; touch real/file a/b/file c/file; ln -s real linked`, "")
		s.lend("linked", "a/b", "c", "real")
		s.outside(`cd "$COPY"; mv a x; ln -s x a; rmdir c; ln -s x c`, "")
		s.startWithout("linked", "a/b", "c")
		s.inside(`find . -name file`, "./real/file")
	})
}

func TestReadOnlyLoan(t *testing.T) {
	lending(t, func(s *sandbox) {
		s.outside(`mkdir dist empty; echo old >dist/a`, "")
		s.lend("dist", "empty")
		s.workspace.Writable = false
		s.startWithout()
		must(t, s.client.Refresh(t.Context()))
		s.inside(`cat dist/a; touch dist/b 2>/dev/null || echo refused; rename dist x; remove empty`,
			"old refused Read-only file system Read-only file system")
	})
}

func TestRefresh(t *testing.T) {
	lending(t, func(s *sandbox) {
		s.outside(`mkdir -p d/sub d/swapped; for f in replaced removed hidden sub/hidden swapped/a; do echo old >d/$f; done`, "")
		s.lend("d")
		s.startWithout()
		s.inside(`echo mine >d/landed; test ! -e d/made; cat d/replaced d/removed d/hidden d/sub/hidden d/swapped/a`, "old old old old old")
		s.outside(`echo new >x; mv x d/replaced; echo made >d/made; rm -r d/removed d/swapped; mkdir d/swapped; echo b >d/swapped/b
			mv "$COPY/d/landed" d; mkdir "$COPY/d/sub"; mknod "$COPY/d/hidden" c 0 0; mknod "$COPY/d/sub/hidden" c 0 0`, "")
		must(t, s.client.Refresh(t.Context()))
		s.inside(`cd d; for f in removed hidden sub/hidden swapped/a; do test ! -e $f; done; echo more >>landed; cat replaced made swapped/b landed; ls . sub`,
			"new made b mine more .: landed made replaced sub swapped sub:")
		s.outside(`cat d/landed`, "mine")
	})
}

func TestWhiteoutReachesDirectoryInUse(t *testing.T) {
	lending(t, func(s *sandbox) {
		s.outside(`mkdir -p d/a/b; ln -s a d/link; echo shown >d/a/b/plain`, "")
		s.lend("d")
		s.startWithout()
		s.inside(`cd d/a/b; sleep 1000 >/dev/null 2>&1 &`, "")
		for _, dir := range []string{"link", "link/b", "..", "a/b/plain"} {
			if s.client.CopyUp(t.Context(), "d", dir) == nil {
				t.Errorf("%s was copied up", dir)
			}
		}
		must(t, s.client.CopyUp(t.Context(), "d", "a/b"))
		s.outside(`mknod "$COPY/d/a/b/secret" c 0 0; echo secret >d/a/b/secret`, "")
		must(t, s.client.Refresh(t.Context()))
		s.inside(`test ! -e d/a/b/secret; cat d/a/b/*`, "shown")
	})
}

func TestRenameAndRemoveLoans(t *testing.T) {
	lending(t, func(s *sandbox) {
		s.outside(`mkdir -p a/one two three four; touch a/one/1 two/2 three/3 four/4`, "")
		s.lend("a/one", "two", "three", "four")
		s.startWithout()
		s.inside(`rename a b; ln -s "$PWD/b" link; rename link/one/ "$PWD/one"; rmdir b; rm link; ls one`, "1")
		s.inside(`mkdir new; touch new/n file; remove two; rename new two; rename one two; rename one new; rename one file; ls two`,
			"Directory not empty Directory not empty Directory not empty Directory not empty Not a directory 2")
		s.inside(`rename one /tmp/one; rename one two/one; rename one one`, "Invalid cross-device link Invalid cross-device link")
		s.inside(`rm two/2; rename file two; rename new two; ls two`, "Is a directory n")
		s.inside(`rm three/3; rename one three; ls three`, "1")
		s.inside(`cd four; rm 4; rmdir ../four; touch late 2>/dev/null || echo gone`, "gone")
		must(t, s.client.Refresh(t.Context()))
		s.inside(`rm -r three; mkdir three; ls three`, "")
		s.outside(`ls a/one two three four | grep -v :; cd "$COPY"; find . | sort`, "1 4 3 2 . ./file ./three ./two ./two/n")
	})
}

func TestMovingLoanNeverShowsItsUpperLayer(t *testing.T) {
	lending(t, func(s *sandbox) {
		s.outside(`mkdir a; touch a/secret`, "")
		s.lend("a")
		s.outside(`mknod "$COPY/a/secret" c 0 0`, "")
		s.startWithout()
		s.inside(`perl -e 'until (-e "done") { -e and print "seen\n" for "a/secret", "b/secret" }' &
			perl -e 'for (1..500) { rename "a", "b" and rename "b", "a" or print "$!\n" }'; touch done; wait`, "")
	})
}

func TestLoansRespectCoversAndPermissions(t *testing.T) {
	lending(t, func(s *sandbox) {
		s.outside(`mkdir -p free covered/sub holder frozen/in "$COPY/empty" "$COPY/locked"; echo old >covered/sub/f; chmod 555 "$COPY/locked"`, "")
		s.lend("free", "covered", "holder", "frozen/in")
		for _, path := range []string{"covered/sub/f", "frozen", "empty"} {
			s.workspace.Covers = append(s.workspace.Covers, layout.Cover{Path: path, Guard: layout.Protect})
		}
		s.extra = []layout.Mount{{Kind: layout.File, Target: s.workspace.Target + "/holder/given", Data: []byte("given")}}
		s.startWithout()
		s.inside(`cat covered/sub/f holder/given; echo; touch covered/sub/g; touch covered/sub/f frozen/in/f 2>&1 | wc -l`, "old given 2")
		const busy = "Device or resource busy"
		s.inside(`rename covered x`, busy)
		s.inside(`rename covered/sub covered/x`, busy)
		s.inside(`rename holder x`, busy)
		s.inside(`rename free empty`, busy)
		s.inside(`remove frozen/in`, "Read-only file system")
		s.inside(`rename free frozen/x`, "Invalid cross-device link")
		s.inside(`rename free locked/x`, "Permission denied")
		s.inside(`rename free x; remove x`, "")
	})
}

func TestRenameLowerDirectory(t *testing.T) {
	lending(t, func(s *sandbox) {
		s.outside(`mkdir -p d/pkg/lib d/full/x d/large; echo code >d/pkg/lib/a; ln -s lib/a d/pkg/link; chmod 750 d/pkg/lib; truncate -s 65M d/large/f`, "")
		s.lend("d")
		s.startWithout()
		s.inside(`cd d; rename pkg full; rename large x; ls -A . pkg`, "Directory not empty Invalid cross-device link .: full large pkg pkg: lib link")
		s.inside(`cd d; rename pkg full/x; cat full/x/link; stat -c %a full/x/lib; stat -c %h full/x/lib/a; ls -A . full`, "code 750 1 .: full large full: x")
		s.outside(`cat d/pkg/link "$COPY/d/full/x/link"`, "code code")
	})
}

func TestLoanOfAnotherOwner(t *testing.T) {
	asUser(t, func() *lab.Lab {
		l := newLendingLab(t)
		if os.Getuid() != 0 {
			lab.Skip(t, "only root can give a file away")
		}
		must(t, os.Chown(l.WriteFile("group/sub/file", ""), l.UID, 4242))
		must(t, os.Chown(l.WriteFile("owner/file", "theirs"), 4242, 4242))
		return l
	}, func(s *sandbox) {
		s.lend("group", "owner")
		s.startWithout("group")
		s.inside(`cat owner/file; rm -rf owner; ls`, "theirsgroup")
	})
}

func withoutLoans(s *sandbox) {
	s.outside(`mkdir dist; touch dist/a; echo old >"$COPY/kept"`, "")
	s.lend("dist")
	s.workspace.Covers = []layout.Cover{{Path: "kept", Guard: layout.Protect}}
	s.startWithout("dist")
	s.outside(`cd "$COPY"; echo new >x; mv x kept`, "")
	must(s.t, s.client.Refresh(s.t.Context()))
	s.inside(`ls dist; rmdir dist; cat kept`, "new")
}

func TestNoOverlay(t *testing.T) {
	asUser(t, func() *lab.Lab {
		l := lab.New(t)
		l.Refuse(lab.NoOverlay()...)
		return l
	}, withoutLoans)
}

func TestPowerlessGuestLendsNothingAndOutlivesItsCover(t *testing.T) {
	asUser(t, func() *lab.Lab {
		lab.Need(t, "bwrap")
		l := lab.NewOrdinary(t)
		l.Setenv("PADDOCK_WALL", "bwrap")
		l.Refuse(lab.PowerlessNamespaces()...)
		return l
	}, withoutLoans)
}
