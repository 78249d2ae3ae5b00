package web_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/roq-go/roq/internal/testkit"
)

// listedJob is a dead job as a program reads it.
type listedJob struct {
	ID, Key, Payload, Error string
	PayloadBase64           []byte `json:"payload_base64"`
	Size, Attempts          int
}

// deadPages follows "next" through the dead jobs of the group mail.
func (p port) deadPages(limit int) (jobs []listedJob, pageSizes []int) {
	p.t.Helper()
	for after := ""; ; {
		var page struct {
			Jobs []listedJob
			Next string
		}
		text := p.expect(nobody, fmt.Sprintf("GET %s/dead?limit=%d&after=%s", mail, limit, after), "", 200, "")
		must(p.t, json.Unmarshal([]byte(text), &page))
		jobs, pageSizes = append(jobs, page.Jobs...), append(pageSizes, len(page.Jobs))
		if after = page.Next; after == "" {
			return jobs, pageSizes
		}
	}
}

func TestDeadJobsAreListedByPagesAndChosen(t *testing.T) {
	simulate(t, 3, func(t *testing.T, p port) {
		p.expect(nobody, "PUT "+mail, `{"max_attempts":1}`, 204, "")
		long := "a" + strings.Repeat("é", 3000) // The cut falls inside a character.
		p.publish("old", "<b>\x00", "\xff\x00", long, strings.Repeat("\xfe", 5000))
		p.sealFirstExchange()
		p.publish("new", "", "last")
		p.failAll(6)

		want := []listedJob{
			{ID: "1:1", Key: "old", Payload: "<b>\x00", Size: 4},
			{ID: "1:2", Key: "old", PayloadBase64: []byte{0xff, 0}, Size: 2},
			{ID: "1:3", Key: "old", Payload: long[:4095], Size: 6001},
			{ID: "1:4", Key: "old", PayloadBase64: bytes.Repeat([]byte{0xfe}, 4096), Size: 5000},
			{ID: "2:1", Key: "new"},
			{ID: "2:2", Key: "new", Payload: "last", Size: 4},
		}
		for i := range want {
			want[i].Attempts, want[i].Error = 1, "it is down"
		}
		for limit, wantSizes := range map[int][]int{2: {2, 2, 2}, 5: {5, 1}, 6: {6}} {
			if jobs, sizes := p.deadPages(limit); !reflect.DeepEqual(jobs, want) || !slices.Equal(sizes, wantSizes) {
				t.Errorf("with a limit of %d, got pages of %v jobs: %.40v", limit, sizes, jobs)
			}
		}

		for _, action := range []string{"/dead/retry", "/dead/purge"} {
			request := "POST " + mail + action
			for _, body := range []string{"", "{}", `{"ids":null}`, `{"all":false}`, `{"all":true,"ids":[]}`} {
				p.expect(nobody, request, body, 400, "give either")
			}
			p.expect(nobody, request, `{"ids":["1:1","two"]}`, 400, "not a job's ID")
			p.expect(nobody, request, `{"ids":["1:1","9:1"]}`, 400, "no Exchange 9")
			p.expect(nobody, request, `{"ids":[]}`, 200, `{"jobs":0}`)
		}
		p.expect(nobody, "POST "+mail+"/dead/retry", `{"ids":["1:2","2:1","1:2","1:99"]}`, 200, `{"jobs":2}`)
		p.expect(nobody, "POST "+mail+"/dead/purge", `{"ids":["1:3","2:1"]}`, 200, `{"jobs":1}`)
		p.Node(0).Stop()
		if jobs, _ := p.deadPages(2); !reflect.DeepEqual(jobs, []listedJob{want[0], want[3], want[5]}) {
			t.Errorf("after two retries, a purge and the loss of a host, the dead jobs are %.40v", jobs)
		}
		p.Node(0).Start()
		p.expect(nobody, "POST "+mail+"/dead/retry", `{"all":true}`, 200, `{"jobs":3}`)
		p.failAll(5)
		p.expect(nobody, "POST "+mail+"/dead/purge", `{"all":true}`, 200, `{"jobs":5}`)
		p.awaitJobs(0, 0)
	})
}

func TestManyReadersListTheLargestJobsAtOnce(t *testing.T) {
	if os.Getenv("ROQ_TEST_LONG") == "" {
		t.Skip("it moves gigabytes: set ROQ_TEST_LONG=1")
	}
	const size = 16 << 20
	cluster := testkit.Start(t, testkit.Options{Processes: true})
	p := port{cluster, t, cluster.Node(0).URL()}
	p.expect(nobody, "POST /api/queues", `{"name":"q","storage":{}}`, 201, "")
	p.expect(nobody, "PUT "+mail, `{"max_attempts":1}`, 204, "")
	p.publish("large", slices.Repeat([]string{strings.Repeat("x", size)}, 5)...)
	p.failAll(5)
	var readers sync.WaitGroup
	for range 8 {
		readers.Go(func() {
			if jobs, sizes := p.deadPages(200); !slices.Equal(sizes, []int{2, 2, 1}) || jobs[4].Size != size || len(jobs[4].Payload) != 4096 {
				t.Errorf("got pages of %v jobs: %.20v", sizes, jobs)
			}
		})
	}
	readers.Wait()
}
