package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/egress/trust"
	"github.com/sluice-dev/sluice/operator/roots"
)

// rootsAccess reaches the roots of one machine or of a cluster.
type rootsAccess interface {
	Status(ctx context.Context) (roots.Status, error)
	// Ask may return before the request has been carried out.
	Ask(ctx context.Context, request roots.Request) error
	Pods(ctx context.Context) ([]metav1.ObjectMeta, error)
}

// machineRoots is the directory of a machine's roots. Each process reads it again before it starts a sandbox, so a change
// needs no daemon and takes one step.
type machineRoots string

func (dir machineRoots) Status(context.Context) (roots.Status, error) {
	keyring, err := trust.ReadKeyring(string(dir))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return roots.Status{}, fmt.Errorf("%s holds no root yet: the first `sluice serve` or `sluice run` makes one, or pass --state-dir", string(dir))
	case errors.Is(err, fs.ErrPermission):
		return roots.Status{}, fmt.Errorf("%w: run this with sudo", err)
	case err != nil:
		return roots.Status{}, err
	}
	current, _ := trust.Find(keyring.Roots(), trust.Current)
	// A certificate's time is rounded down.
	return roots.Status{Gateway: keyring.Roots(), Since: current.Created.Add(time.Second)}, nil
}

func (dir machineRoots) Ask(_ context.Context, request roots.Request) error {
	return trust.Update(string(dir), func(keyring *trust.Keyring) (err error) {
		for _, id := range request.Retire {
			err = errors.Join(err, keyring.Retire(id))
		}
		if current, _ := trust.Find(keyring.Roots(), trust.Current); err == nil && current.ID == request.Replace {
			err = keyring.Stage()
			keyring.Promote()
		}
		return err
	})
}

func (machineRoots) Pods(context.Context) ([]metav1.ObjectMeta, error) { return nil, nil }
