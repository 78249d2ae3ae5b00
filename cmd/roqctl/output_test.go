package main

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/notation"
)

func TestHumanCount(t *testing.T) {
	t.Parallel()
	for n, want := range map[int64]string{0: "0", 9999: "9999", 10_000: "10k", 12_345: "12.3k", 999_999: "1M", 4_567_000_000: "4.57G"} {
		if got := humanCount(n); got != want {
			t.Errorf("humanCount(%d) = %q, want %q", n, got, want)
		}
	}
}

func TestMessageJSON(t *testing.T) {
	t.Parallel()
	for want, msg := range map[string]client.Message{
		`{"key":"é","publisher":"p","sent":"1970-01-01T00:00:01.5Z","payload":""}`: {Key: []byte("é"), Publisher: []byte("p"), Sent: time.UnixMilli(1500)},
		`{"key_base64":"/g==","publisher":"","payload_base64":"/wA="}`:             {Key: []byte{0xfe}, Payload: []byte{0xff, 0}},
		`{"key":"","publisher":"","payload":"a\nb"}`:                               {Payload: []byte("a\nb"), Sent: time.UnixMilli(1 << 60)},
	} {
		if got, err := json.Marshal(notation.NewMessage(msg)); err != nil || string(got) != want {
			t.Errorf("got %s and error %v, want %s", got, err, want)
		}
	}
}

func TestEveryCommandShowsAnExampleOfItself(t *testing.T) {
	t.Parallel()
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		if !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%q has the example %q", cmd.CommandPath(), cmd.Example)
		}
		for _, child := range cmd.Commands() {
			check(child)
		}
	}
	check(new(app).rootCommand())
}
