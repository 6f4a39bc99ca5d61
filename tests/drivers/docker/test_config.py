"""A task's config as it is written, and the names of images."""

import pytest

from steppe.drivers.docker.references import ImageReference
from steppe.driverspec.catalog import check_config
from steppe.driverspec.docker import Auth, read_docker_config
from steppe.model.errors import Invalid

DIGEST = "sha256:" + "ab" * 32


@pytest.mark.parametrize(
    ("name", "written", "read"),
    [
        ("args", ["-n", 3, True], ("-n", "3", "true")),
        ("port_map", [{"http": 80}, {"https": "443"}], {"http": 80, "https": 443}),
        ("labels", {"a.b": 1}, {"a.b": "1"}),
        ("auth", [{"username": "u", "password": 123}], Auth(username="u", password="123")),
        ("privileged", "true", True),
        ("shm_size", "1024", 1024),
        ("hostname", None, ""),
    ],
)
def test_values_are_read_as_hcl_means_them(name, written, read):
    assert getattr(read_docker_config({name: written}), name) == read


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"imgae": "a"}, 'docker has no setting "imgae"; did you mean "image"?'),
        ({"imgae": "${meta.a}"}, 'docker has no setting "imgae"'),
        ({"mount": [{"read_only": True}]}, 'mount has no setting "read_only"; did you mean'),
        ({"mount": [{"type": "nfs"}]}, 'mount.type cannot be "nfs"'),
        ({"args": "-v"}, "args must be a list"),
        ({"args": [["a"]]}, "each of args must be a string"),
        ({"command": "a\0"}, "no null character"),
        ({"labels": ["a=b"]}, "labels must be a block or a map"),
        ({"port_map": [{"http": 70000}]}, 'port_map.http cannot be "70000"'),
        ({"pids_limit": -1}, 'pids_limit cannot be "-1"'),
        ({"image_pull_timeout": "soon"}, "image_pull_timeout: invalid duration"),
    ],
)
def test_registration_names_what_is_wrong(config, problem):
    (found,) = check_config("docker", config)
    assert problem in found


def test_registration_leaves_references_to_the_node():
    config = {"shm_size": "${meta.shm}", "port_map": [{"http": "${NOMAD_PORT_http}"}]}
    assert not list(check_config("docker", config))


@pytest.mark.parametrize(
    ("image", "whole", "registry"),
    [
        ("redis", "redis:latest", "docker.io"),
        ("team/app:1.2", "team/app:1.2", "docker.io"),
        ("index.docker.io/team/app", "index.docker.io/team/app:latest", "docker.io"),
        ("localhost/app", "localhost/app:latest", "localhost"),
        ("host:5000/app", "host:5000/app:latest", "host:5000"),
        ("https://images.test/a/b:7", "images.test/a/b:7", "images.test"),
        (f"app:1@{DIGEST}", f"app@{DIGEST}", "docker.io"),
    ],
)
def test_names_of_images(image, whole, registry):
    reference = ImageReference.parse(image)
    assert (str(reference), reference.registry) == (whole, registry)


@pytest.mark.parametrize(
    "image", ["a b", "a/../b", "a?b", "a#b", "/a", "a\n", "é", "a" * 600, "a:"]
)
def test_what_is_not_the_name_of_an_image(image):
    with pytest.raises(Invalid, match="is not a name"):
        ImageReference.parse(image)
