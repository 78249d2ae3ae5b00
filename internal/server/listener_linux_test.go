package server

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/roq-go/roq/internal/testkit/rawzmtp"
)

func TestAcceptBacksOffWithoutDescriptors(t *testing.T) {
	t.Parallel()
	const inChild = "SERVER_TEST_FEW_DESCRIPTORS"
	if os.Getenv(inChild) == "" { // the limit is the whole process's
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v")
		child.Env = append(os.Environ(), inChild+"=1")
		if out, err := child.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS") {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	s := newTestServer(DefaultLimits())
	bystander := join(t, s.start(t, s.echo()), "REQ", "REP")
	starved := s.echo()
	starved.Name = "starved" // The bystander's port may back off too.
	l, err := s.Listen("127.0.0.1:0", starved)
	must(t, err)
	defer l.Close()
	newcomer := connect(t, l)

	var usual syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &usual))
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 3, Max: usual.Max}))
	began := time.Now()
	l.Start()
	s.awaitLog(t, "too many open files")
	eventually(t, "six tries", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return strings.Count(s.logged.String(), `backing off" port=starved`) >= 6
	})
	if took, least := time.Since(began), (5+10+20+40+80)*time.Millisecond/2; took < least {
		t.Errorf("six tries within %v: the waits between them add up to %v at least", took, least)
	}
	bystander.expectEcho()

	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &usual))
	newcomer.Expect(rawzmtp.Signature + "\x03")
}
