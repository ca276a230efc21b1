// Ranks candidates through Shortlist's packed form, which is the fast one.
//
//   npm install
//   echo '{"ids": ["a", "b"], "rows": [[0.5, 3], [0.1, null]]}' | node rank.js 127.0.0.1:8001 ranker

const fs = require("node:fs");
const path = require("node:path");
const grpc = require("@grpc/grpc-js");
const loader = require("@grpc/proto-loader");

const proto = path.join(__dirname, "../../protos/shortlist/v1/ranking.proto");
const definition = loader.loadSync(proto, { enums: String, defaults: true });
const { Ranker } = grpc.loadPackageDefinition(definition).shortlist.v1;

// Typed arrays are little-endian on x86 and Arm, as the packed form is.
const ARRAYS = { FLOAT32: Float32Array, FLOAT64: Float64Array, UINT32: Uint32Array };
const bytesOf = (array) => Buffer.from(array.buffer);

// A column's bytes can start at any offset of the reply, and a typed array must be aligned: copy.
// Read the type too, since trees score in FLOAT64 and networks in FLOAT32.
const numbersOf = (column) => new ARRAYS[column.type](new Uint8Array(column.data).buffer);

function textColumn(texts) {
  const encoded = texts.map((text) => Buffer.from(text));
  const lengths = Uint32Array.from(encoded, (bytes) => bytes.length);
  return { type: "TEXT", data: Buffer.concat(encoded), lengths: bytesOf(lengths) };
}

function rank(client, model, ids, rows, done) {
  // LightGBM compares in float64, so float32 could round a value across a threshold. CatBoost,
  // XGBoost and most networks round to float32 themselves, and FLOAT32 halves the message.
  const matrix = Float64Array.from(rows.flat(), (value) => value ?? NaN);
  const request = {
    model,
    packedRows: { matrix: bytesOf(matrix), rows: rows.length, type: "FLOAT64" },
    packedIds: textColumn(ids.map(String)),
    topK: 10,
  };
  client.rank(request, { deadline: Date.now() + 30_000 }, (error, reply) => {
    if (error) return done(error);
    // A packed reply has positions in the request, and no ids unless all_items was set.
    const scores = numbersOf(reply.packedScores);
    const positions = Array.from(numbersOf(reply.packedIndices));
    done(null, positions.map((position, place) => ({ id: ids[position], score: scores[place] })));
  });
}

const [address, model] = process.argv.slice(2);
const { ids, rows } = JSON.parse(fs.readFileSync(0, "utf8"));
const client = new Ranker(address, grpc.credentials.createInsecure());
rank(client, model, ids, rows, (error, best) => {
  client.close();
  if (error) throw error;
  console.log(JSON.stringify(best));
});
