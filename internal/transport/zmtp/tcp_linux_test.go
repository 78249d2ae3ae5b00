package zmtp

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/roq-go/roq/internal/testkit/rawzmtp"
)

// inNamespace reports whether the test has a loopback of its own. If not, it runs it again with one.
func inNamespace(t *testing.T) bool {
	t.Helper()
	const inChild = "ZMTP_TEST_IN_NAMESPACE"
	if os.Getenv(inChild) != "" {
		return true
	}
	unshare := func(args ...string) ([]byte, error) {
		child := exec.CommandContext(t.Context(), "unshare", append([]string{"--net", "--map-root-user"}, args...)...)
		child.Env = append(os.Environ(), inChild+"=1", "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
		return child.CombinedOutput()
	}
	if out, err := unshare("nft", "list", "tables"); err != nil && os.Getenv("ROQ_TEST_NO_SKIP") != "1" {
		t.Skipf("this test needs nft, and root or user namespaces: %v %s", err, out)
	}
	if out, err := unshare(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v"); err != nil || !strings.Contains(string(out), "--- PASS") {
		t.Fatalf("%v\n%s", err, out)
	}
	return false
}

func run(t *testing.T, program string, args ...string) {
	t.Helper()
	if out, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", program, err, out)
	}
}

func TestAPausedPeerIsKeptAndAVanishedOneIsNot(t *testing.T) {
	t.Parallel()
	if !inNamespace(t) {
		return
	}
	run(t, "ip", "link", "set", "lo", "up")
	userTimeout = time.Second
	message := rawzmtp.Message(string(noise(1, 16<<20)))
	ended := make(chan error, 3)
	subscribe := func() rawzmtp.Peer {
		socket, p := connect(t)
		c := Accept(socket, newBufferLimits())
		go func() {
			defer c.Release()
			var err error
			for err == nil {
				_, err = c.Receive(ChunkSize)
				if err == nil {
					err = c.Write([]byte(message))
				}
			}
			ended <- c.DisconnectCause(err)
		}()
		return p
	}
	resumes, vanishes := subscribe(), subscribe()
	resumes.Send(rawzmtp.Message("\x01"))
	vanishes.Send(rawzmtp.Message("\x01"))
	select {
	case err := <-ended:
		t.Fatalf("a paused peer was cut off: %v", err)
	case <-time.After(3 * userTimeout):
	}
	resumes.Expect(message)

	resumes.Send(rawzmtp.Message("\x01")) // So one peer vanishes in a long pause, and one in the middle of a message.
	resumes.Expect(message[:1])
	run(t, "nft", "add table inet cut; add chain inet cut in { type filter hook input priority 0; policy drop; }")
	for range 2 {
		select {
		case err := <-ended:
			if !errors.Is(err, syscall.ETIMEDOUT) {
				t.Fatalf("a vanished peer ended with %v", err)
			}
		case <-time.After(2 * testTimeout):
			t.Fatal("a vanished peer was kept")
		}
	}
}
