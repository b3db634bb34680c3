package secrets

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"
)

// The made-up tokens are in two parts, so that this file does not count as a secret.
const (
	madeUpToken = "ghp_" + "a8Kq2Zr7Lm0Xv4Tn9Bw1Yc6Hd3Js5Pf8Ge2U"
	madeUpLine  = "MIIEvQIBADANBgkqhkiG9w0B" + "AQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"
)

func testRedactor() *Redactor {
	r := new(Redactor)
	r.AddFile(".env", []byte("\ufeffPORT=3000\r\nDB_PASSWORD=postgres\r\nQUOTED_SECRET='a\"b\\c<d>é9'\r\nURL=postgres://app:s3cr3t-pw@db/app\r\nPIN=1234567"), false)
	r.AddFile("private/plan.txt", []byte("buy the rival company in May\nok\n"), true)
	r.AddFile("secrets.yaml", []byte("db:\n  password: tr0ub4dor\n"), true)
	r.AddVariable("SHOP_TOKEN", "open-sesame")
	r.AddVariable("EDITOR", "some-editor")
	r.AddVariable("PWD", "/home/me/shop")
	return r
}

func TestRedactor(t *testing.T) {
	r := testRedactor()
	for text, want := range map[string]string{
		"2\tDB_PASSWORD=postgres\nuse postgres on PORT=3000": "2\t#\nuse postgres on PORT=3000",
		`it is a"b\c<d>é9.`:                                                             "it is #.",
		"psql -W s3cr3t-pw db, then tr0ub4dor":                                          "psql -W # db, then #",
		"1\tbuy the rival company in May\n2\tok":                                        "1\t#\n2\tok",
		"open-sesame some-editor /home/me/shop":                                         "# some-editor /home/me/shop",
		"a\n" + madeUpToken + "\x1b[31m" + madeUpToken:                                  "a\n#\x1b[31m#",
		"ghp_xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx":                                      "ghp_xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx",
		`"aws_secret_key": "wJ/lr9Utn+K7MDeNG3bPxRf1CY"`:                                `"aws_secret_key": "#"`,
		"commit: 9f0a9a2c4e12fdb831a8424564f03a862544":                                  "commit: 9f0a9a2c4e12fdb831a8424564f03a862544",
		"redis://me:old-pass@db http://db:123456/@x a://u:${PASSWORD}@db":               "redis://me:#@db http://db:123456/@x a://u:${PASSWORD}@db",
		"token = readTokenFromDisk(path)":                                               "token = readTokenFromDisk(path)",
		"with eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2ln.":                               "with #.",
		"-----BEGIN PRIVATE KEY-----\n2\t" + madeUpLine + "\n-----END PRIVATE KEY-----": "#-----END PRIVATE KEY-----",
	} {
		want = strings.ReplaceAll(want, "#", Redacted)
		if got := string(r.Text([]byte(text))); got != want {
			t.Errorf("as text, %q became %q", text, got)
		}
		for range 2 {
			text, want = escapeJSON(text), escapeJSON(want)
			if got := string(r.JSON([]byte(`{"t":"` + text + `"}`))); got != `{"t":"`+want+`"}` {
				t.Errorf("as JSON, %s became %s", text, got)
			}
		}
	}
	const structure = `{"time":1234567,"cwd":"/open-sesame"}`
	if got := string(r.JSON([]byte(structure))); got != structure {
		t.Errorf("a number or the directory has changed: %s", got)
	}
}

func TestRedactorLeavesNoKnownValue(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	text := func(length int) string {
		pieces := []string{`\`, `"`, "n", "u", "0", "\x1b", "é", "-"}
		var b strings.Builder
		for range length {
			b.WriteString(pieces[random.IntN(len(pieces))])
		}
		return b.String()
	}
	for range 300 {
		var r Redactor
		value := "7" + text(minValue)
		r.AddValue(value)
		line := `["` + escapeJSON(text(9)+value+text(2)+value+text(9)) + `"]`
		var got []string
		if err := json.Unmarshal(r.JSON([]byte(line)), &got); err != nil || strings.Contains(got[0], value) {
			t.Fatalf("%s became %q: %v", line, got, err)
		}
	}
}

func FuzzRedactor(f *testing.F) {
	f.Add([]byte(`{"a":"\u00e9\n`+madeUpToken+`","b":1234567}`), []byte("A_KEY='x\\ny1234'"))
	f.Fuzz(func(t *testing.T, text, file []byte) {
		r := new(Redactor)
		r.AddFile(".env", file, false)
		r.AddFile(".npmrc", file, true)
		r.Text(text)
		if got := r.JSON(bytes.Clone(text)); json.Valid(text) && !json.Valid(got) {
			t.Errorf("%q became %q", text, got)
		}
	})
}

func BenchmarkRedactor(b *testing.B) {
	line := `{"type":"user","cwd":"/shop","content":"` + strings.Repeat(`  12\tfunc (s *server) findSession(id int) error {\n\treturn \"not found\"\n`, 40) + "\"}\n"
	text := []byte(strings.Repeat(line, 1000))
	r := testRedactor()
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		r.JSON(text)
	}
}
