package main

import (
	"os"
	"testing"
)

func TestThePageIsCurrent(t *testing.T) {
	if page, err := os.ReadFile("../../docs/reference/commands.md"); err != nil || string(page) != reference() {
		t.Errorf("docs/reference/commands.md is not what the help says (%v): run make docs", err)
	}
}
