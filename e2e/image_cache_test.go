package e2e

import (
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

func TestImageSharedByTheLabIsTheUsersOwn(t *testing.T) {
	t.Parallel()
	for range 2 {
		l := lab.New(t)
		l.ShareImage(lab.Busybox)
		if list := l.Paddock("image", "list").OK(); !strings.Contains(list, lab.Busybox.Path(t)) {
			t.Errorf("the list is %q", list)
		}
		l.Sh(`cd ~/.cache/paddock/images/v1/held/* && test -O root/bin/busybox && ! touch root/new && touch derived/new`).OK()
	}
}
