package main

import (
	"os"
	"testing"
)

func TestThePageIsCurrent(t *testing.T) {
	if page, err := os.ReadFile("../../docs/commands.md"); err != nil || string(page) != reference() {
		t.Errorf("docs/commands.md is not what the help says (%v): run make docs", err)
	}
}
