// Package capture_test records all the packets of a working cluster, and searches them for what
// security must hide.
package capture_test

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/roq-go/roq/internal/testkit"
)

// confinedVariable marks the copy of the test binary that runs inside the namespace.
const confinedVariable = "CAPTURE_CONFINED"

func TestMain(m *testing.M) {
	if err := os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin"); err != nil {
		panic(err)
	}
	m.Run()
}

func TestSecurityHidesTheTraffic(t *testing.T) {
	t.Parallel()
	inNamespace(t, func() {
		packets, private := record(t, true)
		for what, text := range private {
			if shows(packets, text) {
				t.Errorf("the capture shows %s", what)
			}
		}
	})
}

func TestAnOpenClusterShowsTheTraffic(t *testing.T) {
	t.Parallel()
	inNamespace(t, func() {
		packets, private := record(t, false)
		for what, text := range private {
			if !shows(packets, text) {
				t.Errorf("the search misses %s, which was sent in the clear", what)
			}
		}
	})
}

func TestSearchSeesThroughEncodings(t *testing.T) {
	const secret = "a secret?>~ of some length"
	for _, before := range []string{"", "u", "u:"} {
		text := []byte(before + secret + "!")
		for _, form := range []string{
			string(text), hex.EncodeToString(text), strings.ToUpper(hex.EncodeToString(text)),
			base64.StdEncoding.EncodeToString(text), base64.URLEncoding.EncodeToString(text),
		} {
			if !shows([]byte(form), secret) || shows([]byte(form), "another secret") {
				t.Errorf("the search is wrong about %s", form)
			}
		}
	}
}

// shows reports whether packets hold text: raw, in hexadecimal, or anywhere within Base64.
func shows(packets []byte, text string) bool {
	inHex := hex.EncodeToString([]byte(text))
	forms := []string{text, inHex, strings.ToUpper(inHex)}
	for skip := range 3 { // Base64 takes three bytes at a time, and the text may start at any of them.
		rest := []byte(text[skip:])
		whole := rest[:len(rest)/3*3]
		forms = append(forms, base64.StdEncoding.EncodeToString(whole), base64.URLEncoding.EncodeToString(whole))
	}
	return slices.ContainsFunc(forms, func(form string) bool { return bytes.Contains(packets, []byte(form)) })
}

// inNamespace runs the test again in a network namespace, and calls body there. So it has a loopback
// of its own, and records nobody else's packets.
func inNamespace(t *testing.T, body func()) {
	t.Helper()
	if os.Getenv(confinedVariable) != "" {
		run(t, exec.Command("ip", "link", "set", "lo", "up"))
		body()
		return
	}
	testkit.NeedProgram(t, "tcpdump")
	testkit.NeedProgram(t, "ip")
	testkit.NeedPython(t, "zmq", "bson")
	self, err := os.Executable()
	must(t, err)
	unshare, flags := testkit.NeedProgram(t, "unshare"), []string{"--net"}
	if os.Geteuid() != 0 {
		flags = append(flags, "--map-current-user", "--keep-caps") // As root, tcpdump would change to a user that is not mapped.
	}
	if err := exec.Command(unshare, append(flags, "true")...).Run(); err != nil && os.Getenv("ROQ_TEST_NO_SKIP") != "1" {
		t.Skipf("this test needs root or user namespaces: %v", err)
	}
	cmd := exec.Command(unshare, append(flags, self, "-test.v", "-test.timeout=5m", "-test.run=^"+t.Name()+"$")...)
	cmd.Env = append(os.Environ(), confinedVariable+"=1")
	t.Log(run(t, cmd))
}

// record returns the packets of a cluster's whole life, and the private texts that were in use.
func record(t *testing.T, secure bool) (packets []byte, private map[string]string) {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "lo.pcap"))
	must(t, err)
	defer file.Close()
	cmd := exec.Command("tcpdump", "-i", "lo", "-n", "--buffer-size=65536", "--packet-buffered", "-w", "-")
	cmd.Stdout = file // tcpdump gives up the right to open the file itself.
	tcpdump := testkit.Spawn(t, cmd)
	testkit.Eventually(t, "tcpdump listens", func() bool { return strings.Contains(tcpdump.Stderr(), "listening on lo") })

	if !t.Run("traffic", func(t *testing.T) { private = useCluster(t, secure) }) {
		t.FailNow()
	}

	last := sendMarker(t)
	testkit.Eventually(t, "tcpdump has written the last packet", func() bool {
		packets, err = os.ReadFile(file.Name())
		must(t, err)
		return bytes.Contains(packets, last)
	})
	tcpdump.Signal(os.Interrupt)
	whole := regexp.MustCompile(`\n(\d{3,}) packets captured\n.*\n0 packets dropped by kernel\n`)
	if tcpdump.Wait() != 0 || !whole.MatchString(tcpdump.Stderr()) {
		t.Fatal("the capture is nearly empty, or has holes")
	}
	t.Logf("searching %s packets, %d bytes, for %d texts", whole.FindStringSubmatch(tcpdump.Stderr())[1], len(packets), len(private))
	return packets, private
}

// sendMarker has a socket send itself a datagram, and returns its content.
func sendMarker(t *testing.T) []byte {
	t.Helper()
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(t, err)
	defer socket.Close()
	marker := []byte(rand.Text())
	_, err = socket.WriteTo(marker, socket.LocalAddr())
	must(t, err)
	return marker
}

func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, output)
	}
	return string(output)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
