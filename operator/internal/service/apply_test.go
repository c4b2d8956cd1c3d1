package service

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

// unreadable is a store in which every name is taken by an object that cannot be decoded, and so reads as missing.
type unreadable struct {
	store.Store
	tries int
}

func (*unreadable) Get(store.Key) v1alpha1.Object { return nil }

func (u *unreadable) Apply(_ context.Context, objs []v1alpha1.Object) ([]v1alpha1.Object, error) {
	if u.tries++; u.tries > 10 {
		return nil, errors.New("it would have gone on for ever")
	}
	return nil, store.AlreadyExists(store.KeyOf(objs[0]))
}

func TestARefusalThatNoRaceExplainsEndsAnApply(t *testing.T) {
	s := &service{Config: Config{Store: &unreadable{}, Platform: Machine{}}}
	_, _, err := s.write(t.Context(), []v1alpha1.Object{&v1alpha1.EgressPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "p"}}}, false)
	assert.True(t, apierrors.IsAlreadyExists(err), err)
}
