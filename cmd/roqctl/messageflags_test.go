package main

import (
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/roq-go/roq/client"
)

func TestMisuseIsRefusedBeforeConnecting(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]string{
		"pub q k m --header a:b":                         "write NAME=VALUE",
		"pub q k m -H a=1 -H A=2":                        "given twice",
		"pub q k m -H a/b=1":                             "--header: ",
		"pub q k m --file f":                             "not both",
		"pub q k --file=":                                "cannot be empty",
		"pub q k m --jsonl":                              "--jsonl reads stdin",
		"pub q k m --delay 5":                            "want a duration",
		"pub q k m --delay 1M":                           "minutes or months",
		"pub q k m --at 10m":                             "--delay",
		"pub q k m --at 01/02/2026":                      "want a time",
		"pub q k m --at 2026-01-02 --delay 1s":           "[at delay]",
		"pub q k m --ttl 0":                              "above 0",
		"call q k":                                       "give MESSAGE, or --file",
		"sub q --match a.>.b":                            "--match: ",
		"sub q --name=":                                  "cannot be empty",
		"sub q --name n --position p":                    "not both",
		"group create q g --match a.>.b":                 "--match: ",
		"group set q g --match a":                        "cannot be changed",
		"show q 42":                                      "write EXCHANGE:OFFSET",
		"queue purge q --yes --before=":                  "cannot be empty",
		"queue purge q --yes --before start":             "nothing was stored",
		"queue purge q -y --before 0001-01-01T00:00:00Z": "nothing was stored",
		"queue purge q --yes --before 9999-01-01":        "in the future",
		"subscriber rewind q n":                          "say where",
	} {
		var stderr strings.Builder
		a := &app{stdout: io.Discard, stderr: &stderr}
		// With an address that is none, a command that is wrongly accepted reaches no cluster.
		code := a.run(t.Context(), append(strings.Fields(line), "--gcm", "127.0.0.1:port"))
		if code != exitMisused || !strings.Contains(stderr.String(), want) {
			t.Errorf("%s: got exit code %d and %q, want %q", line, code, stderr.String(), want)
		}
	}
}

func TestAFailureCountsOnlyConfirmedLines(t *testing.T) {
	t.Parallel()
	lines := linePublisher{taken: publishReport{Messages: 10}}
	failure := &client.DeliveryError{First: 4, InDoubt: make([]client.Message, 2), Unsent: make([]client.Message, 1), Cause: client.ErrDeliveryTimeout}
	got := lines.explain(errors.New("line 11: bad"), failure).Error()
	if !strings.HasPrefix(got, "line 11: bad\n") || !strings.HasSuffix(got, "before that: 3; and after the first that failed: 4") {
		t.Errorf("got %q", got)
	}
}

func TestAShownMessageCannotActOnATerminal(t *testing.T) {
	t.Parallel()
	got := describeMessage(client.Message{Key: []byte("a\nb\x1b"), Publisher: []byte("\x9b"), Payload: []byte("one\x1b[2J\ntwo\u202e")})
	if !strings.Contains(got, `a\nb\x1b`) || !strings.Contains(got, `\x9b`) || !strings.HasSuffix(got, "\n\none\\x1b[2J\ntwo\\u202e\n") {
		t.Errorf("got %q", got)
	}
}
