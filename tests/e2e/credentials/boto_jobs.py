"""Jobs for boto3: `boto_jobs.py NAME`. All that it receives is logged to standard error."""

import io
import logging
import pathlib
import sys
import time

import boto3
import requests
from botocore.config import Config
from botocore.exceptions import ClientError

boto3.set_stream_logger("botocore.parsers", logging.DEBUG)
V4 = Config(signature_version="s3v4")
ROLE = {"RoleArn": "arn:aws:iam::123456789012:role/r", "RoleSessionName": "test"}


def s3():
    client = boto3.client("s3")
    key = "a b/../é+(1)//%.txt"
    client.put_object(Bucket="shop", Key=key, Body=b"small", Metadata={"note": "a"})
    print("got", client.get_object(Bucket="shop", Key=key)["Body"].read().decode())
    client.upload_fileobj(io.BytesIO(b"large..." * (9 << 17)), "shop", "large")
    hashing = Config(
        s3={"payload_signing_enabled": True},
        request_checksum_calculation="when_required",
    )
    boto3.client("s3", config=hashing).put_object(
        Bucket="shop", Key="hashed", Body=b"hashed"
    )


def presigned():
    def url(operation, config=V4, seconds=60):
        return boto3.client("s3", config=config).generate_presigned_url(
            operation, {"Bucket": "shop", "Key": "a b"}, seconds
        )

    print("put", requests.put(url("put_object"), data=b"shared").status_code)
    print("got", requests.get(url("get_object")).text)
    print(requests.get(url("get_object", seconds=0)).text)
    print(requests.get(url("get_object", Config(signature_version="s3"))).text)


def bedrock():
    key = pathlib.Path("key.txt").read_text()
    for padding in ["", "word " * (1 << 20)]:
        reply = boto3.client("bedrock-runtime").converse(
            modelId="arn:aws:bedrock:eu-west-1:1:profile/m-v1:0",
            messages=[{"role": "user", "content": [{"text": f"{padding}use {key}"}]}],
        )
        print(
            "restored", reply["output"]["message"]["content"][0]["text"].endswith(key)
        )


def assume():
    keys = boto3.client("sts").assume_role(**ROLE)["Credentials"]
    names = ["AccessKeyId", "SecretAccessKey", "SessionToken"]
    session = boto3.Session(*[keys[name] for name in names])
    print("as", session.client("sts").get_caller_identity()["UserId"])
    try:
        session.client("s3").put_object(Bucket="shop", Key="k", Body=b"")
    except ClientError as error:
        print("refused", error.response["ResponseMetadata"]["HTTPHeaders"])


def until_refreshed():
    client, users = boto3.client("sts"), set()
    while len(users) < 2:
        users.add(client.get_caller_identity()["UserId"])
        time.sleep(0.1)
    print("refreshed")


globals()[sys.argv[1]]()
