//! Batches that the caller has encoded itself, and badly.

use raftline_proto::ErrorCode;
use raftline_proto::batch::{self, BatchBuilder};
use raftline_proto::limits::MAX_UNCOMPRESSED_BYTES;
use raftline_rpc::v1::direct_client::DirectClient;

use super::*;

fn batch_of(value: &[u8], compression: batch::Compression) -> Vec<u8> {
    let mut builder = BatchBuilder::default();
    builder.push(0, None, Some(value), &[]);
    builder.finish(compression, None).into()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_corrupt_batch_and_one_that_expands_past_the_limit_are_refused_and_not_stored() {
    let cluster = Cluster::start(1, 1);
    cluster.run("topic create t --partitions 1").ok();
    let mut direct = DirectClient::new(channel(&cluster, Node::Broker(101)));
    let routes = direct
        .get_routes(GetRoutesRequest { topics: vec!["t".into()], ..Default::default() })
        .await
        .unwrap()
        .into_inner();

    let good = batch_of(b"good", batch::Compression::None);
    let mut flipped = good.clone();
    flipped[good.len() - 2] ^= 1;
    let cut_short = good[..good.len() - 1].to_vec();
    let bomb = batch_of(&vec![0; MAX_UNCOMPRESSED_BYTES + 1], batch::Compression::Zstd);
    assert!(bomb.len() < 100_000);
    let batches = (0..).zip([flipped, cut_short, bomb, good]).map(|(tag, batch)| ProduceBatch {
        tag,
        topic_id: routes.topics[0].id.clone(),
        partition: 0,
        batch: batch.into(),
    });
    let request = ProduceRequest { batches: batches.collect(), ..Default::default() };
    let mut responses = direct.produce(tokio_stream::once(request)).await.unwrap().into_inner();
    let mut results = Vec::new();
    while let Some(response) = soon(responses.message()).await.unwrap() {
        results.extend(response.results);
    }
    results.sort_by_key(|result| result.tag);
    let codes: Vec<_> = results.iter().map(|result| result.error.as_ref().map(Error::code)).collect();
    assert_eq!(
        codes,
        [Some(ErrorCode::CorruptBatch), Some(ErrorCode::CorruptBatch), Some(ErrorCode::RecordTooLarge), None]
    );
    assert!(results[2].error.as_ref().unwrap().message.contains(&MAX_UNCOMPRESSED_BYTES.to_string()));
    assert_eq!(results[3].base_offset, 0);
    assert_eq!(cluster.read_all("t"), b"good\n");
}
