package hostproxy

import (
	"strings"
	"testing"
)

func fromList(list string) (Proxies, error) {
	env := map[string]string{}
	for entry := range strings.SplitSeq(list, ";") {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	return FromEnv(func(name string) string { return env[name] })
}

func TestWhichProxy(t *testing.T) {
	const three = "HTTP_PROXY=a;HTTPS_PROXY=https://b;ALL_PROXY=socks5h://c"
	for _, c := range []struct {
		env, host string
		port      uint16
		want      string
	}{
		{"", "x.example", 443, ""},
		{three, "x.example", 80, "http://a:80"},
		{three, "x.example", 443, "https://b:443"},
		{three, "x.example", 22, "socks5://c:1080"},
		{three, "127.0.0.1", 443, ""},
		{three + ";https_proxy=d:1/", "x.example", 443, "http://d:1"},
		{"HTTPS_PROXY=b", "x.example", 80, ""},
		{"HTTPS_PROXY=b", "x.example", 22, "http://b:80"},
		{three + ";NO_PROXY=y.example x.example", "a.x.example", 443, ""},
		{three + ";NO_PROXY=x.example", "ax.example", 443, "https://b:443"},
		{three + ";no_proxy=x.example:22", "x.example", 443, "https://b:443"},
		{three + ";no_proxy=10.0.0.0/8", "10.1.2.3", 443, ""},
		{three + ";no_proxy=*", "x.example", 443, ""},
	} {
		proxies, err := fromList(c.env)
		var got string
		if p := proxies.For(c.host, c.port); p != nil {
			got = p.URL.String()
		}
		if err != nil || got != c.want {
			t.Errorf("%v: got %q, %v", c, got, err)
		}
	}
}

func TestBadSettingIsNotQuoted(t *testing.T) {
	for _, value := range []string{"socks4://u:hush@p", "http://u:hush/@p", "http://u:1#hush@p", "http://u:hush@", "u:hush@p:99999"} {
		if _, err := fromList("ALL_PROXY=" + value); err == nil || strings.Contains(err.Error(), "hush") {
			t.Errorf("%s: %v", value, err)
		}
	}
}
