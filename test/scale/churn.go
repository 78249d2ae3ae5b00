package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// visitMessages is how many each step of a visit carries.
const visitMessages = 50

// visit is one round of churn: a new user on a new queue, of which nothing may be left afterwards.
type visit struct {
	rig     *rig
	admin   *client.Client
	host    *roqd
	name    string // of both the queue and the user
	durable bool
	// abrupt has the queue and the user removed under the clients, and not after they have left.
	abrupt bool

	user    *client.Credentials
	client  *client.Client
	pub     *client.Publisher
	sockets []*zmtp.Conn
}

// churn runs one round. Twelve in a row have every mix of host, kind of queue and way of leaving.
func churn(ctx context.Context, r *rig, admin *client.Client, round int) error {
	ctx, cancel := context.WithTimeout(ctx, 2*patience)
	defer cancel()
	v := &visit{
		rig: r, admin: admin, host: r.hosts[round%len(r.hosts)], name: fmt.Sprint("churn-", round),
		durable: round%2 == 1, abrupt: round%4 >= 2,
	}
	defer v.hangUp()
	for _, step := range []struct {
		name string
		run  func(context.Context) error
	}{
		{"arriving", v.arrive}, {"plain sockets", v.usePlainPorts}, {"the gateway", v.useGateway}, {"working", v.work},
		{"scaling", v.scale}, {"HTTP", v.browse}, {"breaking off", v.breakOff}, {"leaving", v.leave},
	} {
		if err := step.run(ctx); err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
	}
	return nil
}

// insist repeats a change that a starved cluster could not make in time. Done is the error that
// shows that an earlier attempt has made it after all.
func insist(ctx context.Context, what string, done func(error) bool, change func() error) error {
	again := false
	return await(ctx, what, func() error {
		err := change()
		if err == nil || again && done(err) {
			return nil
		}
		if !again {
			fmt.Printf("trying again until %s: %v\n", what, err)
		}
		again = true
		return err
	})
}

func is(target error) func(error) bool { return func(err error) bool { return errors.Is(err, target) } }

func hasReason(reason bsonproto.Reason) func(error) bool {
	return func(err error) bool {
		failure, ok := errors.AsType[*bsonproto.Failure](err)
		return ok && failure.Reason == reason
	}
}

func (v *visit) arrive(ctx context.Context) error {
	config := client.QueueConfig{Name: v.name}
	if v.durable {
		config.Storage = &bsonproto.Storage{}
	}
	if err := insist(ctx, "the queue exists", is(client.ErrQueueExists), func() error { return v.admin.CreateQueue(ctx, config) }); err != nil {
		return err
	}
	if err := v.addUser(ctx); err != nil {
		return err
	}
	for _, host := range v.rig.hosts {
		if _, err := v.open(ctx, host.addr(gatewayPort), zmtp.Req); err != nil { // so it knows the user
			return err
		}
	}
	return await(ctx, "the user can publish", func() (err error) {
		if v.client == nil {
			if v.client, err = client.ConnectAs(ctx, v.rig.hosts[0].addr(lookupPort), v.user); err != nil {
				return err
			}
		}
		v.pub, err = v.client.Publisher(ctx, v.name)
		return err
	})
}

func (v *visit) addUser(ctx context.Context) error {
	file := (*auth.Credentials)(v.rig.admin).ClusterOnly()
	file.User, file.Secret = v.name, rand.Text()
	text, err := json.Marshal(file)
	path := filepath.Join(v.rig.dir, "visitor.creds")
	if err = errors.Join(err, os.WriteFile(path, text, 0o600)); err != nil {
		return err
	}
	if v.user, err = client.LoadCredentials(path); err != nil {
		return err
	}
	config := client.UserConfig{Name: v.name, Secret: file.Secret, Rights: bsonproto.Rights{Admin: []string{v.name}}}
	return insist(ctx, "the user exists", hasReason(bsonproto.ReasonExists), func() error { return v.admin.AddUser(ctx, config) })
}

// open returns a socket of the user, which stays until the visit ends.
func (v *visit) open(ctx context.Context, addr string, kind zmtp.SocketType) (c *zmtp.Conn, err error) {
	err = await(ctx, "a socket is connected", func() error {
		c, err = dial(ctx, v.user, addr, kind)
		return err
	})
	if err == nil {
		v.sockets = append(v.sockets, c)
	}
	return c, err
}

func (v *visit) usePlainPorts(ctx context.Context) error {
	var x bsonproto.Exchange
	err := await(ctx, "the queue is described", func() error {
		queue, err := v.admin.Queue(ctx, v.name)
		if err == nil {
			x = queue.Exchanges[0]
		}
		return err
	})
	if err != nil {
		return err
	}
	return v.pushToSub(ctx, x.Front, x.Back, "", "plain")
}

func (v *visit) useGateway(ctx context.Context) error {
	addr := v.host.addr(gatewayPort)
	kpis, err := v.open(ctx, addr, zmtp.Sub)
	if err != nil {
		return err
	}
	return errors.Join(subscribe(kpis, "$kpi/"+v.name), v.pushToSub(ctx, addr, addr, v.name+"/", "gateway"))
}

// pushToSub carries messages from a PUSH to a SUB. Root is what comes before a key at these ports.
func (v *visit) pushToSub(ctx context.Context, front, back, root, key string) error {
	sub, err := v.open(ctx, back, zmtp.Sub)
	if err != nil {
		return err
	}
	if err := errors.Join(subscribe(sub, root+key), awaitAttached(ctx, sub, v.pub, key)); err != nil {
		return err
	}
	push, err := v.open(ctx, front, zmtp.Push)
	for i := 0; i < visitMessages && err == nil; i++ {
		err = push.Send([]byte(root+key), numbered(i, 128))
	}
	if err != nil {
		return err
	}
	return expectNumbers(0, visitMessages, func() ([]byte, error) { return receive(sub, patience) })
}

// work checks that a worker gets every job. One may come twice.
func (v *visit) work(ctx context.Context) error {
	if !v.durable {
		return nil
	}
	if err := publishNumbers(ctx, v.pub, "job", 0, visitMessages); err != nil {
		return err
	}
	working, finish := context.WithCancel(ctx)
	defer finish()
	var mu sync.Mutex
	done := map[int]bool{}
	config := client.WorkerConfig{GroupConfig: client.GroupConfig{Queue: v.name, Name: "g", Prefixes: []string{"job"}}, Concurrency: 4}
	err := v.client.Work(working, config, func(_ context.Context, job *client.Job) ([]byte, error) {
		mu.Lock()
		defer mu.Unlock()
		if done[numberOf(job.Payload)] = true; len(done) == visitMessages {
			finish()
		}
		return nil, nil
	})
	if err == nil && len(done) != visitMessages {
		return fmt.Errorf("only %d of %d jobs came", len(done), visitMessages)
	}
	return err
}

// scale moves the publisher to a new Exchange, under a subscriber that must miss nothing.
func (v *visit) scale(ctx context.Context) error {
	sub, err := v.client.Subscribe(ctx, v.name, "scale")
	if err != nil {
		return err
	}
	first := v.pub.Stats().Exchange
	for i, change := range []func() error{
		func() error { return v.admin.AddExchange(ctx, v.name, "") },
		func() error { return v.admin.RemoveExchange(ctx, v.name, first) },
	} {
		if err := insist(ctx, "the queue is scaled", hasReason(bsonproto.ReasonInvalid), change); err != nil {
			return err
		}
		if err := publishNumbers(ctx, v.pub, "scale", i*visitMessages, (i+1)*visitMessages); err != nil {
			return err
		}
	}
	return expectNumbers(0, 2*visitMessages, func() ([]byte, error) { return next(ctx, sub) })
}

func (v *visit) browse(ctx context.Context) error {
	for _, path := range []string{"/", "/metrics", "/api/stats", "/api/queues/" + v.name} {
		if err := await(ctx, path+" is served", func() error { _, err := v.host.get(ctx, path); return err }); err != nil {
			return err
		}
	}
	peeking, leave := context.WithTimeout(ctx, 50*time.Millisecond)
	defer leave()
	_, _ = v.host.get(peeking, "/api/queues/"+v.name+"/peek") // it is meant to be cut short
	return nil
}

// breakOff leaves one connection in its handshake, and one in the middle of a message.
func (v *visit) breakOff(ctx context.Context) error {
	silent, err := zmtp.TCP{}.Dial(ctx, v.host.addr(hostPort))
	if err != nil {
		return err
	}
	defer silent.Close()
	push, err := v.open(ctx, v.host.addr(gatewayPort), zmtp.Push)
	if err != nil {
		return err
	}
	message := zmtp.AppendMessage(nil, []byte(v.name+"/half"), make([]byte, 64<<10))
	return push.Write(message[:len(message)/2])
}

func (v *visit) leave(ctx context.Context) error {
	if !v.abrupt {
		if err := v.client.Close(); err != nil {
			return err
		}
		v.hangUp()
	}
	return errors.Join(
		insist(ctx, "the queue is gone", is(client.ErrNoQueue), func() error { return v.admin.RemoveQueue(ctx, v.name) }),
		insist(ctx, "the user is gone", hasReason(bsonproto.ReasonInvalid), func() error { return v.admin.RemoveUser(ctx, v.name) }))
}

func (v *visit) hangUp() {
	for _, c := range v.sockets {
		c.Close()
	}
	if v.client != nil {
		_ = v.client.Close() // it is closed already, or has lost its queue, or the round has failed
	}
}
