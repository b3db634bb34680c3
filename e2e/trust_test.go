package e2e

import (
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

func TestProgramsTrustTheGateway(t *testing.T) {
	lab.Case(t, lab.HostPrograms, lab.Capture)
	t.Parallel()
	for tool, script := range map[string]string{
		"curl": "curl -fsS $URL",
		"node": `node -e 'fetch(process.env.URL).then(r => r.text()).then(console.log)'`,
		"python3": `python3 -c 'import os, ssl, urllib.request
c = ssl.create_default_context(); c.verify_flags |= ssl.VERIFY_X509_STRICT
print(urllib.request.urlopen(os.environ["URL"], context=c).read().decode())'`,
		"openssl": `printf 'GET / HTTP/1.1\r\nHost: %s\r\nConnection: close\r\n\r\n' $NAME |
			openssl s_client -quiet -x509_strict -verify_return_error -verify_hostname $NAME -connect $NAME:443`,
		"java": `echo 'class Get { public static void main(String[] a) throws Exception {
			new java.net.URI(a[0]).toURL().openStream().transferTo(System.out); } }' >Get.java; java Get.java $URL`,
	} {
		t.Run(tool, func(t *testing.T) {
			t.Parallel()
			lab.Need(t, tool)
			l := lab.New(t)
			l.Serve("inspected.example.com", lab.Text("hello"))
			l.Serve("plain.example.com", lab.Text("hello"))
			l.Setenv("TOKEN", "made up")
			// The lab's CA plays a company's, which signs the host that is not inspected.
			l.Setenv("NODE_EXTRA_CA_CERTS", l.WriteFile("~/company.pem", l.CAPEM()))
			r := shInside(l, ".", "for NAME in inspected.example.com plain.example.com; do export URL=https://$NAME\n"+script+"\ndone",
				"--secret", "TOKEN@inspected.example.com", "--allow", "plain.example.com")
			if strings.Count(r.OK(), "hello") != 2 {
				t.Error(r)
			}
		})
	}
}
