// Package layers holds the code to the table in ARCHITECTURE.md.
package layers

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"
)

const internal = "github.com/paddock-sandbox/paddock/internal/"

// layers numbers each package by its row, from the top.
func layers(t *testing.T) map[string]int {
	page, err := os.ReadFile("../../ARCHITECTURE.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(page), "| layer |")
	table, _, _ = strings.Cut(table, "\n\n")
	rows := map[string]int{}
	for i, row := range strings.Split(table, "\n") {
		for _, name := range regexp.MustCompile("`(\\w+)`").FindAllStringSubmatch(row, -1) {
			if _, err := os.Stat("../../internal/" + name[1]); err != nil || rows[name[1]] != 0 {
				t.Errorf("%s is no package, or is in the table twice", name[1])
			}
			rows[name[1]] = i
		}
	}
	return rows
}

func TestImportsPointDown(t *testing.T) {
	rows, edges := layers(t), 0
	err := fs.WalkDir(os.DirFS("../../internal"), ".", func(path string, _ fs.DirEntry, err error) error {
		from, _, _ := strings.Cut(path, "/")
		if err != nil || from == "lab" || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		} else if rows[from] == 0 {
			t.Errorf("%s is not in the table", from)
		}
		file, err := parser.ParseFile(token.NewFileSet(), "../../internal/"+path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			imported, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), internal)
			if to, _, _ := strings.Cut(imported, "/"); ours {
				if edges++; rows[to] < rows[from] || from == "wall" && (to == "gateway" || to == "policy") {
					t.Errorf("%s imports %s", path, imported)
				}
			}
		}
		return nil
	})
	if err != nil || edges == 0 {
		t.Errorf("read %d imports: %v", edges, err)
	}
}
