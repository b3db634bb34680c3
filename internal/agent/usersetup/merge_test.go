package usersetup

import (
	"encoding/json"
	"errors"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
)

func TestMerge(t *testing.T) {
	for _, c := range []struct{ before, now, inside, want string }{
		{``, `{"a":1}`, ``, `{"a":1}`},
		{`{"a":1}`, `{"a":1}`, `{"a":2}`, ``},
		{`{"a":1}`, `{"a":1}`, ``, `{"a":1}`},
		{`{"a":1}`, `{"a":3}`, `{"a":2,"b":2}`, `{"a":3,"b":2}`},
		{`{"a":1}`, ``, `{"a":1,"b":2}`, `{"b":2}`},
		{`{"s":{"x":{"url":1}}}`, `{}`, `{"s":{"x":{"url":1,"more":2},"y":{}}}`, `{"s":{"y":{}}}`},
		{`{"deny":["a","b"]}`, `{"deny":["a","c"]}`, `{"deny":["b","d"]}`, `{"deny":["a","c","d"]}`},
		{`{"args":["a"]}`, `{"args":["b"]}`, `{"args":["a","c"]}`, `{"args":["b"]}`},
		{`{}`, `{"key":null}`, `{"a":1}`, `{"a":1,"key":null}`},
	} {
		got, err := Merge("s.json", []byte(c.before), []byte(c.now), []byte(c.inside))
		if compact := strings.Join(strings.Fields(string(got)), ""); err != nil || compact != c.want {
			t.Errorf("%+v: got %s, %v", c, compact, err)
		}
	}
}

func TestMergeRefusesDeepNesting(t *testing.T) {
	for name, text := range map[string]string{"s.json": strings.Repeat("[", 1e5), "s.toml": "a=" + strings.Repeat("[", 1e5)} {
		if _, err := Merge(name, nil, []byte("{}"), []byte(text)); !errors.Is(err, ErrDamaged) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestEachSettingFollowsWhoeverChangedIt(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	settings := func() object {
		made := object{}
		for _, key := range []string{"a", "b", "c"} {
			if value := []any{nil, "x", json.Number("1"), true}[random.IntN(4)]; value != nil {
				made[key] = value
			}
		}
		return made
	}
	for range 300 {
		before, now, inside := settings(), settings(), settings()
		got, _ := mergeValue("", 0, before, now, inside).(object)
		for _, key := range []string{"a", "b", "c"} {
			want := now[key]
			if before[key] == now[key] {
				want = inside[key]
			}
			if !reflect.DeepEqual(got[key], want) {
				t.Fatalf("%v, %v and %v gave %v", before, now, inside, got)
			}
		}
	}
}

func FuzzMerge(f *testing.F) {
	f.Add([]byte(`{"a":{"deny":[1],},/**/}`), false)
	f.Add([]byte("[a]\nb=1.5"), true)
	f.Fuzz(func(t *testing.T, inside []byte, asTOML bool) {
		name := "s.json"
		if asTOML {
			name = "s.toml"
		}
		merged, err := Merge(name, nil, []byte(`{"mine":7}`), inside)
		if err != nil || merged == nil {
			return
		}
		tree, err := parse(name, merged)
		if settings, _ := tree.(object); err != nil || settings["mine"] != json.Number("7") {
			t.Errorf("%q became %q: %v", inside, merged, err)
		}
	})
}
